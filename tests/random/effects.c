// Turns what a step does to memory into claims, which find races, and effects, which give the expected bytes.
#include "device.h"
#include "model.h"

size_t end_of(const Region *region) {
  const size_t *size = region->size;
  return region->offset + (size[2] - 1) * region->pitch[1] + (size[1] - 1) * region->pitch[0] + size[0];
}

bool overlap(const Region *a, const Region *b) {
  return a->storage == b->storage && a->offset < end_of(b) && b->offset < end_of(a);
}

Region region_at(const Place *place, const size_t size[3]) {
  const Object *in = object(place->id);
  const size_t *origin = place->origin;
  Region region = in->view;
  require(region.storage && size[0] && size[1] && size[2]);
  if (in->kind & BOXES) {
    for (int axis = 0; axis < 3; axis++) require(origin[axis] + size[axis] <= in->view.size[axis]);
    require(origin[0] % in->element == 0 && size[0] % in->element == 0);
  } else {
    region.pitch[0] = place->pitch[0] ? place->pitch[0] : size[0];
    region.pitch[1] = place->pitch[1] ? place->pitch[1] : region.pitch[0] * size[1];
  }
  memcpy(region.size, size, sizeof region.size);
  region.offset += origin[0] + origin[1] * region.pitch[0] + origin[2] * region.pitch[1];
  require(end_of(&region) <= end_of(&in->view));
  return region;
}

static Claim claim_on(Id id, const Region *region, Access access) {
  const Object *in = object(id);
  // The host may not share an allocation of USM with a device, even at different addresses.
  if (in->kind & USM || (in->kind & (MEM | COARSE) && !allows(DISJOINT_RANGES))) region = &in->view;
  Id map = in->kind & MAPS ? id : 0;
  return (Claim){.node = now->action,
                 .until = now->action,
                 .party = model.nodes[now->action].queue ? BY_DEVICE : BY_HOST,
                 .access = access,
                 .space = map ? map : region->storage,
                 .start = region->offset,
                 .end = end_of(region),
                 .through = map,
                 .whole = in->kind & (MEM | COARSE) ? id : 0};
}

void touch(Id id, const Region *region, Access access) {
  const Object *in = object(id);
  // Host memory that a memory object has taken over can only be freed.
  require(!(in->kind == HOST && in->is_lent) || access == FREES);
  require(!(in->kind & MAPS) || access != WRITES || in->flags & (MAP_WRITE | MAP_INVALIDATE));
  claim(claim_on(id, region, access));
}

void add_effect(Effect effect) {
  require(model.effect_count < MAX_EFFECTS);
  effect.node = now->action;
  effect.step = model.step_count;
  model.effects[model.effect_count++] = effect;
}

void affect(const Step *step, Change change) {
  Effect effect = {.change = change, .key = step->key, .period = step->value};
  bool writes = change != EXPECT, reads = change != FILL && change != FORGET;
  if (writes) {
    effect.to = region_at(&step->to, step->size);
    touch(step->to.id, &effect.to, WRITES);
  }
  if (reads) {
    effect.from = region_at(&step->from, step->size);
    touch(step->from.id, &effect.from, READS);
  }
  if (reads && writes) {
    // One command may not use two objects that share bytes, such as a buffer and its sub-buffer.
    require(step->to.id == step->from.id ||
            !overlap(&object(step->to.id)->view, &object(step->from.id)->view));
    require(!overlap(&effect.to, &effect.from));
  }
  add_effect(effect);
}

static void hold(const Place *place, const size_t size[3], Access access) {
  if (!(object(place->id)->kind & HOST_SIDE)) return;
  Region region = region_at(place, size);
  Claim held = claim_on(place->id, &region, access);
  held.node = now->call;
  held.party = BY_TRANSFER;
  held.through = 0;
  claim(held);
}

void transfer(const Step *step, Change change) {
  affect(step, change);
  hold(&step->to, step->size, WRITES);
  hold(&step->from, step->size, READS);
}

void apply_effects(Node node) {
  for (int i = 0; i < model.effect_count; i++) {
    const Effect *effect = &model.effects[i];
    if (effect->node != node) continue;
    model.done[model.done_count++] = i;
    EACH_LIVE(id, STORED_POINTER) {
      Object *pointer = object(id);
      if (pointer->node != node && is_resolved(pointer->node) && overlap(&pointer->view, &effect->to))
        pointer->is_overwritten = true;
    }
  }
}
