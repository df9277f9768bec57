// Queues, and the commands that only give order.
#include "operation.h"

// `value` is the index of its device.
static void pick_queue(Step *step) {
  pick_new(step, QUEUE);
  step->flags = some_of(OUT_OF_ORDER, 3) | some_of(PROFILING, 6);
  if (device.count > 1) step->value = below(device.count);
}
static void plan_queue(const Step *step) {
  require(step->value < device.count);
  make(step->made, QUEUE, step->flags)->device = step->value;
}
static void run_queue(const Step *step) {
  cl_command_queue_properties flags =
      (step->flags & OUT_OF_ORDER ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : 0) |
      (step->flags & PROFILING ? CL_QUEUE_PROFILING_ENABLE : 0);
  handles[step->made].queue = MAKE(clCreateCommandQueue, context, device_ids[step->value], flags);
}
OPERATION(queue, 20, BASIC)

static void pick_flush(Step *step) { step->queue = pick_object(QUEUE); }
static void plan_flush(const Step *step) { flush(step->queue); }
static void run_flush(const Step *step) { CL(clFlush, queue_of(step)); }
OPERATION(flush, 1, 0)

static void pick_finish(Step *step) { step->queue = pick_object(QUEUE); }
static void plan_finish(const Step *step) {
  if (holds_commands(step->queue)) take_turn(step->queue);
  flush(step->queue);
  follow_queue(step->queue, now->end);
}
static void run_finish(const Step *step) { CL(clFinish, queue_of(step)); }
OPERATION(finish, 2, BLOCKS)

static void pick_marker(Step *step) { (void)step; }
static void plan_marker(const Step *step) {
  if (!count_waits(step)) follow_queue(step->queue, now->action);
  if (allows(MARKER_OVERTAKES)) return;
  EACH_NODE(command, &object(step->queue)->commands) {
    if (command != now->action) may_delay(command, now->action);
  }
}
static void run_marker(const Step *step) { CL(clEnqueueMarkerWithWaitList, queue_of(step), EVENTS_OF(step)); }
OPERATION(marker, 1, COMMAND)

static void pick_barrier(Step *step) { (void)step; }
static void plan_barrier(const Step *step) {
  // A barrier that won a race would hold a command which was meant to overtake.
  take_turn(step->queue);
  plan_marker(step);
  model.nodes[now->action].is_barrier = true;
}
static void run_barrier(const Step *step) {
  CL(clEnqueueBarrierWithWaitList, queue_of(step), EVENTS_OF(step));
}
OPERATION(barrier, 1, COMMAND)
