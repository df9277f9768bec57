// Maps of buffers, images and coarse-grained SVM.
#include "operation.h"

static bool is_for_writing(Flags flags) { return flags & (MAP_WRITE | MAP_INVALIDATE); }

// A driver checks and matches maps when they are enqueued, so those of one allocation are enqueued in turn.
static void take_map_turn(Id storage) {
  await(object(storage)->last_map);
  object(storage)->last_map = now->end;
}

static void pick_map(Step *step) {
  pick_new(step, MAPS);
  pick_places(step, 0, MEM | COARSE, LINEAR);
  step->flags |= ONE_OF(MAP_READ, MAP_READ, MAP_WRITE, MAP_READ | MAP_WRITE, MAP_INVALIDATE);
}

static void plan_map(const Step *step) {
  const Object *from = object(step->from.id);
  Region region = region_at(&step->from, step->size);
  bool writes = is_for_writing(step->flags);
  if (step->flags & MAP_READ) require_host_reads(step->from.id);
  if (writes) require_host_writes(step->from.id);
  // Only maps for reading may overlap, and an unmap could not tell two at one address apart.
  EACH_LIVE(id, MAPS) {
    const Object *other = object(id);
    bool may_overlap = !writes && !is_for_writing(other->flags) && !(object(region.storage)->kind & SVM);
    require(!overlap(&other->view, &region) || (may_overlap && other->view.offset != region.offset));
  }
  take_map_turn(region.storage);

  Object *map = make_view(step, from->kind == BUFFER  ? BUFFER_MAP
                                : from->kind == IMAGE ? IMAGE_MAP
                                                      : SVM_MAP);
  map->node = now->action;
  map->element = from->element;
  Claim held = {now->action,
                .party = BY_MAPPED_RANGE,
                .access = writes ? WRITES : READS,
                .space = region.storage,
                .start = region.offset,
                .end = end_of(&region),
                .map = step->made,
                .whole = step->from.id};
  claim(held);
  held.party = BY_MAPPED_OBJECT;
  if (from->kind & MEM || !allows(DISJOINT_RANGES)) held.start = 0, held.end = SIZE_MAX;
  claim(held);
  claim((Claim){now->action, now->action, BY_DEVICE, WRITES, .space = step->made, .end = SIZE_MAX});
  if (step->flags & MAP_INVALIDATE) add_effect((Effect){FORGET, .to = region});
}

static void run_map(const Step *step) {
  const Object *from = object(step->from.id), *map = object(step->made);
  Handle *handle = &handles[step->made];
  cl_map_flags flags = (step->flags & MAP_READ ? CL_MAP_READ : 0) |
                       (step->flags & MAP_WRITE ? CL_MAP_WRITE : 0) |
                       (step->flags & MAP_INVALIDATE ? CL_MAP_WRITE_INVALIDATE_REGION : 0);
  if (from->kind == BUFFER) {
    handle->bytes = MAKE(clEnqueueMapBuffer, queue_of(step), mem_at(&step->from), blocks(step), flags,
                         step->from.origin[0], step->size[0], EVENTS_OF(step));
  } else if (from->kind == IMAGE) {
    handle->bytes = MAKE(clEnqueueMapImage, queue_of(step), mem_at(&step->from), blocks(step), flags,
                         PIXELS(step->from.id, step->from.origin), PIXELS(step->from.id, step->size),
                         &handle->pitch[0], &handle->pitch[1], EVENTS_OF(step));
    if (from->flags & IMAGE_1D_ARRAY) handle->pitch[0] = handle->pitch[1];
  } else {
    handle->bytes = address(step, &step->from);
    CL(clEnqueueSVMMap, queue_of(step), blocks(step), flags, handle->bytes, step->size[0], EVENTS_OF(step));
  }
  if (from->flags & USE_HOST_PTR && handle->bytes != handles[map->view.storage].bytes + map->view.offset)
    fail("a map is not at its place in the program's own memory");
}
OPERATION(map, 8, COMMAND | MAY_BLOCK)

static void pick_unmap(Step *step) { step->to.id = pick_object(MAPS); }
static void plan_unmap(const Step *step) {
  Id id = step->to.id;
  use(object(id)->parent);
  take_map_turn(object(id)->view.storage);
  retire(id);
  // The host must be done with the map by the call, and commands that use it by the time that this one runs.
  claim((Claim){now->call, now->action, BY_TRANSFER, WRITES, .space = id, .end = SIZE_MAX});
  touch(id, &object(id)->view, FREES);
  for (int i = 0; i < model.claim_count; i++)
    if (model.claims[i].map == id) model.claims[i].until = now->action;
}
static void run_unmap(const Step *step) {
  const Object *map = object(step->to.id);
  void *bytes = handles[step->to.id].bytes;
  if (map->kind == SVM_MAP)
    CL(clEnqueueSVMUnmap, queue_of(step), bytes, EVENTS_OF(step));
  else
    CL(clEnqueueUnmapMemObject, queue_of(step), handles[map->parent].mem, bytes, EVENTS_OF(step));
}
OPERATION(unmap, 5, COMMAND | BASIC)
