// The order that a queue gives its commands, and which of them have been flushed.
#include "device.h"
#include "model.h"

// Threads may race to enqueue. A command is known to be in its queue only if its call happens before this
// one.
static bool is_enqueued(Node command) {
  Node call = model.nodes[command].enqueued;
  return call == now->call || happens_before(call, now->call);
}

bool holds_commands(Id queue) {
  EACH_NODE(command, &object(queue)->commands) {
    if (command != now->action && !is_resolved(command)) return true;
  }
  return false;
}

void take_turn(Id queue) { EACH_NODE(user, &object(queue)->users) await(user); }

void follow_queue(Id queue, Node node) {
  EACH_NODE(command, &object(queue)->commands) {
    if (command != node && is_enqueued(command)) order(command, node);
  }
}

void flush(Id queue) {
  EACH_NODE(command, &object(queue)->commands) {
    if (is_enqueued(command)) drop(&model.unflushed, command);
  }
}

void plan_command(const Step *step) {
  Object *queue = object(step->queue);
  Node command = now->action;
  require(queue->kind == QUEUE);
  // If this command can be held, then one that lost a race with it would be held too, and might never end.
  bool has_waits = false;
  for (int i = 0; i < MAX_WAITS; i++) {
    has_waits |= step->waits[i];
    order(object(step->waits[i])->node, command);
  }
  if (has_waits || holds_commands(step->queue)) take_turn(step->queue);

  EACH_NODE(earlier, &queue->commands) {
    if (!is_enqueued(earlier)) continue;
    if (!(queue->flags & OUT_OF_ORDER) || model.nodes[earlier].is_barrier)
      order(earlier, command);
    else if (!allows(OVERTAKING))
      may_delay(earlier, command);
    else if (step->flags & BLOCKING && !allows(BLOCKING_OVERTAKES))
      may_delay(earlier, now->end);
  }
  model.nodes[command].enqueued = now->call;
  add(&queue->commands, command);
  add(&model.unflushed, command);
  if (step->flags & (BLOCKING | THEN_FLUSH)) flush(step->queue);
  if (step->event) {
    Object *event = make(step->event, EVENT, 0);
    event->node = command;
    event->parent = step->queue;
  }
}
