// Releasing objects and freeing memory, as early as the model allows.
#include "operation.h"

// Ending an object shows most while commands may still be using it.
static void pick_recently_used(Step *step, Kinds kinds) {
  step->to.id = pick_object(kinds);
  bool is_used = false;
  for (int i = model.step_count - 1; i >= 0 && i >= model.step_count - 8; i--) {
    const Step *recent = &planned[i];
    Id id = step->to.id, holder = object(recent->to.id)->view.storage;
    is_used |= recent->queue &&
               (recent->queue == id || recent->to.id == id || recent->from.id == id || holder == id);
  }
  require(is_used || object(step->to.id)->kind & EVENTS || object(step->to.id)->is_lent || one_in(20));
}

static void pick_release(Step *step) {
  pick_recently_used(step, ONE_OF(EVENTS, EVENTS, MEM, MEM, MEM | QUEUE));
}
static void plan_release(const Step *step) {
  Id id = step->to.id;
  const Object *released = object(id);
  require(released->kind != USER_EVENT || released->is_set);
  require(!step->trigger || (allows(CALLS_IN_CALLBACKS) && released->kind != QUEUE));
  if (!(released->kind & EVENTS) && !allows(RELEASE_WHILE_HELD)) {
    require(!step->trigger);
    EACH_NODE(node, &model.unresolved) require(!model.nodes[node].queue);
  }
  EACH_LIVE(map, MAPS) require(object(map)->parent != id);
  retire(id);
  if (released->kind == QUEUE) flush(id);
  if (released->kind & MEM) {
    // The memory under it may be freed only after this.
    touch(id, &released->view, KEEPS);
    close_node(released->node, now->action);
  }
}
static void run_release(const Step *step) {
  const Handle *handle = &handles[step->to.id];
  Kinds kind = object(step->to.id)->kind;
  if (kind == QUEUE)
    CL(clReleaseCommandQueue, handle->queue);
  else if (kind & MEM)
    CL(clReleaseMemObject, handle->mem);
  else
    CL(clReleaseEvent, handle->event);
}
OPERATION(release, 4, IN_CALLBACK)

static void pick_free(Step *step) { pick_recently_used(step, HOST | SVM | USM); }
static void plan_free(const Step *step) {
  require(!step->trigger || object(step->to.id)->kind == HOST || allows(CALLS_IN_CALLBACKS));
  retire(step->to.id);
  touch(step->to.id, &object(step->to.id)->view, FREES);
}
static void run_free(const Step *step) {
  const Object *freed = object(step->to.id);
  uint8_t *bytes = handles[step->to.id].bytes;
  if (freed->kind == HOST)
    free_pages(bytes, freed->view.size[0]);
  else if (freed->kind & SVM)
    clSVMFree(context, bytes);
  else
    CL(INTEL(MemFree), context, bytes);
}
OPERATION(free, 3, IN_CALLBACK)

static void pick_svm_free(Step *step) { pick_recently_used(step, SVM); }
static void plan_svm_free(const Step *step) { plan_free(step); }
static void run_svm_free(const Step *step) {
  void *bytes = handles[step->to.id].bytes;
  CL(clEnqueueSVMFree, queue_of(step), 1, &bytes, NULL, NULL, EVENTS_OF(step));
}
OPERATION(svm_free, 1, COMMAND)
