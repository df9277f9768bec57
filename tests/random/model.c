// What all steps have in common: their threads, their callbacks, and the lives of the objects that they name.
#include "model.h"

#include <setjmp.h>
#include <stddef.h>

#include "device.h"

Model model;
Step planned[MAX_STEPS];
Moments moments[MAX_STEPS], *now;

static jmp_buf *on_refusal;

void refuse(void) { longjmp(*on_refusal, 1); }

bool attempt(void (*action)(void *), void *argument) {
  jmp_buf here, *outer = on_refusal;
  if (setjmp(here)) {
    on_refusal = outer;
    return false;
  }
  on_refusal = &here;
  action(argument);
  on_refusal = outer;
  return true;
}

void reset_model(void) { memset(&model, 0, sizeof model); }

void copy_model(Model *to, const Model *from) {
  int last_id = to->last_id > from->last_id ? to->last_id : from->last_id;
  memcpy(to, from, offsetof(Model, objects) + (last_id + 1) * sizeof(Object));
  memcpy(to->nodes, from->nodes, (from->node_count + 1) * sizeof(Vertex));
  memcpy(to->claims, from->claims, from->claim_count * sizeof(Claim));
  memcpy(to->effects, from->effects, from->effect_count * sizeof(Effect));
}

Id unused_id(void) {
  require(model.last_id + 1 < MAX_OBJECTS);
  return model.last_id + 1;
}

Object *make(Id id, Kinds kind, Flags flags) {
  require(id && id < MAX_OBJECTS && !object(id)->kind);
  if (id > model.last_id) model.last_id = id;
  *object(id) = (Object){.kind = kind, .flags = flags, .is_live = true, .made = now->end, .element = 1};
  add(&object(id)->users, now->end);
  if (kind & MEM) object(id)->node = open_node();
  return object(id);
}

Object *make_storage(const Step *step, Kinds kind) {
  const size_t *size = step->size;
  require(size[0]);
  Object *made = make(step->made, kind, step->flags);
  made->view = (Region){step->made, 0, {size[0], size[1], size[2]}, {size[0], size[0] * size[1]}};
  return made;
}

Object *make_view(const Step *step, Kinds kind) {
  const Object *parent = object(step->from.id);
  Object *made = make(step->made, kind, step->flags);
  made->view = region_at(&step->from, step->size);
  made->parent = step->from.id;
  if (kind & MEM && parent->kind & MEM) {
    made->flags |= parent->flags;
    order(made->node, parent->node);
  }
  return made;
}

void await(Node node) {
  if (!node || node == now->end || node == now->action) return;
  require(is_resolved(node));
  add(&now->awaits, node);
  order(node, now->call);
}

void use(Id id) {
  if (!id) return;
  Object *used = object(id);
  require(used->is_live);
  await(used->made);
  bool is_command = model.nodes[now->action].queue;
  add(&used->users, now->end);
  Id trigger = planned[model.step_count].trigger;
  if (trigger && id != trigger) add(&used->users, now->action);
  // A memory object is deleted only when the commands that use it have finished.
  if (is_command && used->kind & MEM) order(now->action, used->node);
}

void retire(Id id) {
  EACH_NODE(user, &object(id)->users) await(user);
  object(id)->is_live = false;
}

static void plan_callback(const Step *step) {
  const Object *trigger = object(step->trigger);
  require(step->operation->traits & IN_CALLBACK && trigger->kind & (EVENTS | MEM));
  require(trigger->kind & EVENTS || step->to.id != step->trigger);
  order(trigger->node, now->action);
  make(step->made, CALLBACK, 0)->node = now->action;
}

void plan(const Step *step) {
  require(model.step_count < MAX_STEPS && !is_left_out(step));
  planned[model.step_count] = *step;
  now = &moments[model.step_count];
  bool is_command = step->operation->traits & COMMAND;
  *now = (Moments){.call = new_node()};
  now->action = is_command || step->trigger ? new_node() : now->call;
  now->end = step->flags & BLOCKING ? new_node() : now->call;
  model.nodes[now->call].is_on_host = model.nodes[now->end].is_on_host = true;
  if (is_command) model.nodes[now->action].queue = step->queue;

  // A thread that is blocked takes no step until another has set the user event that it waits for.
  Node *last = &model.last_of_thread[step->thread];
  require(is_resolved(*last));
  order(*last, now->call);
  *last = now->end;
  if (now->action != now->call) order(now->call, now->action);
  if (now->end != now->call) order(now->action, now->end);

  const Id named[] = {step->queue, step->trigger, step->to.id, step->from.id};
  for (size_t i = 0; i < COUNT(named); i++) use(named[i]);
  for (int i = 0; i < MAX_WAITS; i++) use(step->waits[i]);
  if (step->trigger) plan_callback(step);
  if (is_command) plan_command(step);
  step->operation->plan(step);
  resolve();
  model.step_count++;
}
