// Every program ends with steps that let it finish and that release what is left. A step is admitted only if
// those would still be valid, so that no held command is doomed to race or to wait for ever.
#include "model.h"

extern const Operation op_await, op_finish, op_flush, op_free, op_join, op_queue, op_release, op_set,
    op_unmap, op_wait;

static bool is_known_done(Node node) { return happens_before(node, model.last_of_thread[0]); }

static bool can_wait_for(Node node) { return node && is_resolved(node) && !is_known_done(node); }

static bool any_command(Id queue, bool (*test)(Node)) {
  EACH_NODE(command, &object(queue)->commands) {
    if (test(command)) return true;
  }
  return false;
}

static bool is_unflushed(Node command) { return has(&model.unflushed, command); }

static bool is_held(Node command) { return !is_resolved(command); }

// The first thread waits for all that can end without its help.
static void drain(void) {
  for (int thread = 1; thread < MAX_THREADS; thread++)
    if (can_wait_for(model.last_of_thread[thread])) plan(&(Step){&op_join, .value = thread});
  EACH_LIVE(id, QUEUE) {
    if (any_command(id, is_unflushed)) plan(&(Step){&op_flush, .queue = id});
  }
  EACH_LIVE(id, QUEUE) {
    if (any_command(id, can_wait_for) && !any_command(id, is_held))
      plan(&(Step){&op_finish, .queue = id, .flags = BLOCKING});
  }
  EACH_LIVE(id, EVENT) {
    if (can_wait_for(object(id)->node)) plan(&(Step){&op_wait, .waits = {id}, .flags = BLOCKING});
  }
  EACH_LIVE(id, CALLBACK) {
    if (can_wait_for(object(id)->node)) plan(&(Step){&op_await, .from.id = id});
  }
}

static Id some_queue(void) {
  EACH_LIVE(id, QUEUE) return id;
  Id id = unused_id();
  plan(&(Step){&op_queue, .made = id});
  return id;
}

void wind_down(void) {
  drain();
  EACH_LIVE(id, USER_EVENT) {
    if (object(id)->is_set) continue;
    plan(&(Step){&op_set, .to.id = id});
    drain();
  }
  EACH_LIVE(id, MAPS) plan(&(Step){&op_unmap, .queue = some_queue(), .to.id = id});
  drain();
}

void close_program(void) {
  wind_down();
  EACH_LIVE(id, MEM) plan(&(Step){&op_release, .to.id = id});
  drain();
  EACH_LIVE(id, HOST | SVM | USM) plan(&(Step){&op_free, .to.id = id});
  EACH_LIVE(id, EVENTS | QUEUE) plan(&(Step){&op_release, .to.id = id});
  require(!next_in(&model.unresolved, 0));
  // The commands of a queue that was released early must have been waited for in some other way.
  for (Node node = 1; node <= model.node_count; node++)
    require(!model.nodes[node].queue || is_known_done(node));
}

static void plan_one(void *step) { plan(step); }

static void plan_all(void *argument) {
  const Program *program = argument;
  for (int i = 0; program && i < program->length; i++) plan(&program->steps[i]);
  close_program();
}

bool admit(const Step *step) {
  static Model before, after;
  copy_model(&before, &model);
  bool is_valid = attempt(plan_one, (void *)step);
  if (is_valid) {
    copy_model(&after, &model);
    is_valid = attempt(plan_all, NULL);
  }
  copy_model(&model, is_valid ? &after : &before);
  return is_valid;
}

bool plan_program(const Program *program) {
  reset_model();
  return attempt(plan_all, (void *)program);
}
