#include "pick.h"

Style style;

static uint64_t state;

// A page, a batch, the largest inline transfer, a chunk, a ring, the first slab, a buffer whose making is
// waited for, and all the staging slots. They are in proto/src/limits.rs and docs/client.md.
static const size_t thresholds[] = {4 * KIB, 8 * KIB, 64 * KIB, 256 * KIB, MIB, 2 * MIB, 16 * MIB, 32 * MIB};

void seed_choices(uint64_t seed) { state = seed * 0xd1342543de82ef95u; }

// SplitMix64.
size_t below(size_t limit) {
  require(limit);
  uint64_t mixed = state += 0x9e3779b97f4a7c15u;
  mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9u;
  mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111ebu;
  return (mixed ^ mixed >> 31) % limit;
}

Flags some_of(Flags flags, size_t count) {
  for (int bit = 0; bit < FLAG_COUNT; bit++)
    if (flags >> bit & 1 && !one_in(count)) flags ^= (Flags)1 << bit;
  return flags;
}

void pick_new(Step *step, Kinds kinds) {
  int count = 0;
  EACH_LIVE(id, kinds) count += !object(id)->is_set && !object(id)->is_lent;
  require(count < style.crowd);
  step->made = unused_id();
}

Id pick_object(Kinds kinds) {
  Id choices[MAX_OBJECTS];
  size_t count = 0;
  if (model.step_count && one_in(3)) {
    const Step *last = &planned[model.step_count - 1];
    const Id named[] = {last->made,    last->event,   last->to.id,
                        last->from.id, last->trigger, object(last->to.id)->parent};
    for (size_t i = 0; i < COUNT(named); i++)
      if (object(named[i])->is_live && object(named[i])->kind & kinds) choices[count++] = named[i];
  }
  if (!count && !one_in(3)) {
    EACH_LIVE(id, kinds) {
      if (object(id)->view.storage && !is_quiet(object(id)->view.storage)) choices[count++] = id;
    }
  }
  if (!count) {
    // A user event that is set has little left to show.
    EACH_LIVE(id, kinds) {
      if (!object(id)->is_set || one_in(4)) choices[count++] = id;
    }
  }
  return choices[below(count)];
}

static size_t beside(size_t threshold) { return threshold - 16 + ONE_OF(0, 15, 16, 16, 17, 32); }

size_t pick_allocation_size(void) {
  if (one_in(2)) return beside(style.scale);
  return 1 + below(one_in(4) ? 256 : style.scale + style.scale / 2);
}

size_t pick_length(size_t most) {
  size_t near = beside(thresholds[below(COUNT(thresholds))]);
  if (most && one_in(2)) return most;
  if (near <= most) return near;
  return 1 + below(one_in(3) ? MIN(most, 64) : most);
}

Flags pick_access(void) {
  Flags for_kernels = one_in(4) ? ONE_OF(READ_WRITE, READ_ONLY, WRITE_ONLY) : 0;
  return for_kernels | (one_in(8) ? ONE_OF(HOST_WRITE_ONLY, HOST_READ_ONLY, HOST_NO_ACCESS) : 0);
}

static size_t pick_offset(size_t slack, size_t unit) {
  size_t offset = one_in(2) ? below(slack + 1) : one_in(2) * slack;
  return offset - offset % unit;
}

// What a stored pointer offers is the memory that it points to.
static const Object *memory_of(Id id) { return object(object(id)->target ? object(id)->target : id); }

void pick_origin(const Step *step, Place *place, Layout layout, size_t element) {
  const Object *in = memory_of(place->id);
  const size_t *size = step->size, room = in->view.size[0];
  if (in->kind & BOXES) {
    for (int axis = 0; axis < 3; axis++) {
      require(size[axis] <= in->view.size[axis]);
      place->origin[axis] = pick_offset(in->view.size[axis] - size[axis], axis ? 1 : element);
    }
    return;
  }
  size_t row = size[0] + element * below(9), slice = row * (size[1] + below(3));
  size_t extent = (size[2] - 1) * slice + (size[1] - 1) * row + size[0];
  if (layout == PITCHED && slice * size[2] <= room) {
    size_t offset = pick_offset(room - extent, element);
    *place = (Place){place->id, {offset % row, offset % slice / row, offset / slice}, {row, slice}};
  } else {
    require(size[0] * size[1] * size[2] <= room);
    place->origin[0] = pick_offset(room - size[0] * size[1] * size[2], element);
  }
}

void pick_places(Step *step, Kinds to, Kinds from, Layout layout) {
  Place *places[] = {&step->to, &step->from};
  const Kinds kinds[] = {to, from};
  size_t most[3] = {SIZE_MAX, SIZE_MAX, SIZE_MAX}, room = SIZE_MAX, element = 0;
  for (int i = 0; i < 2; i++) {
    if (!kinds[i]) continue;
    const Object *in = memory_of(places[i]->id = pick_object(kinds[i]));
    if (in->kind & BOXES) {
      for (int axis = 0; axis < 3; axis++) most[axis] = MIN(most[axis], in->view.size[axis]);
      element = in->element;
    } else {
      room = MIN(room, in->view.size[0]);
    }
  }
  if (!element) {
    element = 1;
    most[1] = layout == LINEAR ? 1 : ONE_OF(2, 5, 9, 300);
    most[2] = layout == LINEAR ? 1 : ONE_OF(1, 2, 4);
  }
  if (layout == PITCHED && !one_in(4)) room /= 2;
  room /= element;
  most[0] /= element;
  for (int axis = 2; axis >= 0; axis--) {
    step->size[axis] = pick_length(MIN(most[axis], room));
    room /= step->size[axis];
  }
  step->size[0] *= element;
  for (int i = 0; i < 2; i++)
    if (kinds[i]) pick_origin(step, places[i], layout, element);
}

void pick_pattern(Step *step) {
  step->value = 1 << below(8);
  step->key = 1 + below(999);
  step->to.origin[0] -= step->to.origin[0] % step->value;
  step->size[0] -= step->size[0] % step->value;
}
