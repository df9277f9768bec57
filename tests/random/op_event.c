// User events, and the ways in which the host learns that a command has ended.
#include <unistd.h>

#include "operation.h"

static void pick_user_event(Step *step) { pick_new(step, USER_EVENT); }
static void plan_user_event(const Step *step) { make(step->made, USER_EVENT, 0)->node = open_node(); }
static void run_user_event(const Step *step) { handles[step->made].event = MAKE(clCreateUserEvent, context); }
OPERATION(user_event, 12, BASIC)

static void pick_set(Step *step) {
  step->to.id = pick_object(USER_EVENT);
  // Most are set late, just after a step has used the same memory as a command that they hold.
  require(holds_rival_of_last_step(object(step->to.id)->node) || one_in(300));
}
static void plan_set(const Step *step) {
  Object *event = object(step->to.id);
  require(!event->is_set && (!step->trigger || allows(CALLS_IN_CALLBACKS)));
  event->is_set = true;
  close_node(event->node, now->action);
}
static void run_set(const Step *step) { CL(clSetUserEventStatus, handles[step->to.id].event, CL_COMPLETE); }
OPERATION(set, 20, BASIC | IN_CALLBACK)

static void pick_wait(Step *step) {
  for (int i = 0; i < MAX_WAITS && (!i || one_in(4)); i++) step->waits[i] = pick_object(EVENTS);
}
static void plan_wait(const Step *step) {
  require(count_waits(step));
  for (int i = 0; i < MAX_WAITS; i++) {
    const Object *event = object(step->waits[i]);
    order(event->node, now->end);
    flush(event->parent);
  }
}
static void run_wait(const Step *step) {
  CL(clWaitForEvents, count_waits(step), list_waits(step, (cl_event[MAX_WAITS]){0}));
}
OPERATION(wait, 3, BLOCKS)

static cl_int status_of(Id event) {
  cl_int status;
  CL(clGetEventInfo, handles[event].event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL);
  if (status < 0) fail("an event has failed with %d", status);
  return status;
}

// Asks for an event's status until it is complete.
static void pick_poll(Step *step) { step->from.id = pick_object(EVENT); }
static void plan_poll(const Step *step) { order(object(step->from.id)->node, now->end); }
static void run_poll(const Step *step) {
  while (status_of(step->from.id) != CL_COMPLETE) usleep(20);
}
OPERATION(poll, 1, BLOCKS)

// An event that is known to have completed must say so.
static void pick_status(Step *step) { step->from.id = pick_object(EVENT); }
static void plan_status(const Step *step) { require(happens_before(object(step->from.id)->node, now->call)); }
static void run_status(const Step *step) {
  cl_int status = status_of(step->from.id);
  if (status != CL_COMPLETE) fail("an event that must have completed has the status %d", status);
}
OPERATION(status, 1, 0)
