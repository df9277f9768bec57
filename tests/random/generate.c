// Makes the program of a seed, by proposing random steps and keeping those that the model admits.
#include "pick.h"

extern const Operation op_check, op_queue, op_set, op_verify;

enum { SHORTEST = 20, LONGEST = 100, LONGEST_BURST = 4, TRIES_PER_OPERATION = 5, BACKLOG = 4 };

// How often a program does each thing. Each program leaves many out, so that the rest meet more often.
static struct {
  int weights[MAX_OPERATIONS], total_weight, threads;
  // Each of these happens once in so many chances.
  size_t blocking, waiting, event, flush, callback, repeat, calm;
} habits;

// The latest steps that the model refused. Each is tried again after every step, and so comes at the very
// first moment at which it is allowed, when the least stands between it and a race.
static Step backlog[BACKLOG];

static void pick_habits(void) {
  size_t keeping = ONE_OF(1, 2, 3, 3, 5);
  habits.total_weight = 0;
  for (int i = 0; i < operation_count; i++) {
    bool is_kept = operations[i]->traits & BASIC || one_in(keeping);
    habits.weights[i] = is_kept ? operations[i]->weight * ONE_OF(1, 1, 2, 4) : 0;
    habits.total_weight += habits.weights[i];
  }
  habits.repeat = ONE_OF(1, 2, 3, 10);
  habits.calm = ONE_OF(1, 3, 6, 6);
  habits.threads = ONE_OF(1, 1, 2, MAX_THREADS);
  habits.blocking = ONE_OF(1, 2, 2, 6);
  habits.waiting = ONE_OF(2, 2, 3, 10);
  habits.event = ONE_OF(1, 2, 6);
  habits.flush = ONE_OF(1, 2, 8);
  habits.callback = ONE_OF(2, 5, 1000);
  style.crowd = ONE_OF(2, 2, 3, 4);
  style.scale = ONE_OF(256, KIB, 4 * KIB, 8 * KIB);
  if (one_in(4)) style.scale = ONE_OF(64 * KIB, 64 * KIB, 256 * KIB, 256 * KIB, MIB);
  if (one_in(150)) style.scale = ONE_OF(2 * MIB, 2 * MIB, 16 * MIB, 32 * MIB);
}

static const Operation *pick_operation(void) {
  int index = 0;
  for (int left = below(habits.total_weight); left >= habits.weights[index];) left -= habits.weights[index++];
  return operations[index];
}

static void pick_wait(void *slot) { *(Id *)slot = pick_object(one_in(2) ? USER_EVENT : EVENTS); }

static void pick_command(Step *step) {
  // Without this, soon every command would be held.
  step->queue = pick_object(QUEUE);
  for (int tries = 0; tries < 2 && holds_commands(step->queue); tries++) step->queue = pick_object(QUEUE);
  for (int i = 0; i < MAX_WAITS && one_in(habits.waiting * (step->flags & BLOCKING ? 3 : 1) + i); i++)
    if (!attempt(pick_wait, &step->waits[i])) break;
  if (one_in(habits.event)) step->event = unused_id() + !!step->made;
  if (!(step->flags & BLOCKING) && one_in(habits.flush)) step->flags |= THEN_FLUSH;
}

static void pick_step(void *argument) {
  Step *step = argument;
  *step = (Step){step->operation, .size = {0, 1, 1}};
  Traits traits = step->operation->traits;
  bool stays = model.step_count && one_in(2);
  step->thread = stays ? planned[model.step_count - 1].thread : (int)below(habits.threads);
  if (traits & BLOCKS || (traits & MAY_BLOCK && one_in(habits.blocking))) step->flags |= BLOCKING;
  step->operation->pick(step);
  if (traits & COMMAND) pick_command(step);
  if (traits & IN_CALLBACK && one_in(habits.callback)) {
    step->trigger = pick_object(one_in(3) ? MEM : EVENTS);
    step->made = unused_id();
  }
}

static void plan_rival(void *step) {
  plan(step);
  EACH_LIVE(id, USER_EVENT) {
    if (holds_rival_of_last_step(object(id)->node)) return;
  }
  refuse();
}

// Whether a step would use memory that a held command needs, and so make the time of its start matter.
static bool is_rival(Step *step) {
  static Model before;
  copy_model(&before, &model);
  bool is_one = attempt(plan_rival, step);
  copy_model(&model, &before);
  return is_one;
}

static bool holds_memory(void) {
  for (int i = 0; i < model.claim_count; i++)
    if (!is_resolved(model.claims[i].node)) return true;
  return false;
}

static bool add_step(const Operation *operation, bool must_be_rival) {
  for (int tries = 0; tries < TRIES_PER_OPERATION; tries++) {
    Step step = {.operation = operation};
    if (!attempt(pick_step, &step) || (must_be_rival && !is_rival(&step))) continue;
    if (admit(&step)) return true;
    if (!tries && !step.made) backlog[below(BACKLOG)] = step;
  }
  return false;
}

static void retry_backlog(void) {
  for (Step *step = backlog; step < backlog + BACKLOG; step++) {
    // Its event's number may have been given to another object since.
    step->event = 0;
    if (step->operation && admit(step)) step->operation = NULL;
  }
}

// A burst of commands builds up a queue that is still busy when the next step comes.
static void add_burst(int length) {
  const Operation *operation = pick_operation();
  bool must_be_rival = holds_memory() && !one_in(habits.calm);
  if (!add_step(operation, must_be_rival)) return;
  if (operation->traits & COMMAND && one_in(habits.repeat)) {
    Step again = planned[model.step_count - 1];
    for (int left = 1 + below(LONGEST_BURST); left && model.step_count < length; left--) {
      // As in a loop, the command is the same and its data is new.
      again.event = 0;
      again.key += again.key != 0;
      if (again.made || !admit(&again)) add_step(operation, must_be_rival);
    }
  }
  // After a rival, only the host orders it and the held command. So that is often let go at once.
  if (!one_in(4)) add_step(&op_set, false);
  retry_backlog();
}

// Looks at all the memory that is left, so that a wrong byte shows even if no random step has met it.
static void audit(void *unused) {
  (void)unused;
  wind_down();
  Id queue = unused_id();
  if (!admit(&(Step){&op_queue, .made = queue})) return;
  EACH_LIVE(id, MEM | HOST | SVM | USM) {
    Step step = {&op_check, .from.id = id};
    if (!(object(id)->kind & HOST_SIDE))
      step = (Step){&op_verify, .queue = queue, .from.id = id, .flags = BLOCKING};
    memcpy(step.size, object(id)->view.size, sizeof step.size);
    admit(&step);
  }
}

void generate(uint64_t seed, Program *program) {
  seed_choices(seed);
  reset_model();
  pick_habits();
  memset(backlog, 0, sizeof backlog);
  int length = SHORTEST + (style.scale > 2 * MIB ? 0 : below(LONGEST - SHORTEST));
  for (int tries = 0; model.step_count < length && tries < 10 * length; tries++) add_burst(length);
  // The audit runs out of room only after it has wound down, so the model holds a valid program either way.
  attempt(audit, NULL);
  program->length = model.step_count;
  memcpy(program->steps, planned, program->length * sizeof *planned);
}
