// Makes a failing program shorter and plainer, for as long as it stays valid and goes on failing.
#include "child.h"
#include "model.h"

// A hang is called sooner here than in the search, since each costs this many seconds.
static const double PATIENCE = 3;

static Program best;
static Outcome failure;
static double deadline;
// How often a candidate is run before it counts as passing, since a race shows only in some runs.
static int repeats;
// Whether the failure shows only in a process that has run no other program.
static bool needs_new_process;

// Returns in which run it failed as the original did, or zero.
static int fails(const Program *candidate, int runs) {
  if (needs_new_process) stop_child(10 * PATIENCE);
  for (int run = 1; run <= runs && seconds_now() < deadline; run++) {
    Outcome outcome = run_in_child(candidate, failure.verdict == HUNG ? PATIENCE : 10 * PATIENCE);
    if (outcome.verdict == PASSED) continue;
    if (outcome.verdict != failure.verdict || strncmp(outcome.message, failure.message, 12)) return 0;
    best = *candidate;
    failure = outcome;
    return run;
  }
  return 0;
}

static void plan_one(void *step) { plan(step); }

// An event itself if it still exists, and otherwise one that its command waited for.
static Id stand_in_for(Id event) {
  if (!event || object(event)->kind) return event;
  for (const Step *step = best.steps; step < best.steps + best.length; step++)
    if (step->event == event) return stand_in_for(step->waits[0]);
  return 0;
}

// Drops the steps that an edit has made invalid, and then tries what is left.
static bool try_edit(const Program *edited) {
  static Program candidate;
  static Model before;
  reset_model();
  candidate.length = 0;
  for (int i = 0; i < edited->length; i++) {
    Step step = edited->steps[i];
    for (int wait = 0; wait < MAX_WAITS; wait++) step.waits[wait] = stand_in_for(step.waits[wait]);
    copy_model(&before, &model);
    if (attempt(plan_one, &step))
      candidate.steps[candidate.length++] = step;
    else
      copy_model(&model, &before);
  }
  int run = candidate.length && plan_program(&candidate) ? fails(&candidate, repeats) : 0;
  if (3 * run > repeats) repeats = MIN(3 * run, 300);
  return run;
}

static bool remove_steps(int count) {
  static Program edited;
  bool has_shrunk = false;
  for (int end = best.length; end > 0 && seconds_now() < deadline; end = MIN(end - count, best.length)) {
    int start = end > count ? end - count : 0;
    edited = best;
    memmove(edited.steps + start, best.steps + end, (best.length - end) * sizeof(Step));
    edited.length -= end - start;
    has_shrunk |= try_edit(&edited);
  }
  return has_shrunk;
}

// The likeliest edit comes first, since a rare race leaves time for few: it keeps only the memory that the
// failed step names, and with `depth` that from which bytes reach it in so many hops.
static bool remove_other_memory(int depth) {
  static Program edited;
  bool is_kept[MAX_OBJECTS] = {false};
  if (!failure.steps[0] || !plan_program(&best)) return false;
  const Step *failed = &planned[failure.steps[0] - 1];
  is_kept[object(failed->to.id)->view.storage] = is_kept[object(failed->from.id)->view.storage] = true;
  while (depth--)
    for (const Effect *effect = model.effects; effect < model.effects + model.effect_count; effect++)
      if (effect->to.storage && is_kept[effect->to.storage]) is_kept[effect->from.storage] = true;
  edited.length = 0;
  for (const Step *step = best.steps; step < best.steps + best.length; step++) {
    const Object *made = object(step->made);
    if (!made->view.storage || is_kept[made->view.storage]) edited.steps[edited.length++] = *step;
  }
  return edited.length < best.length && try_edit(&edited);
}

enum { SIMPLIFICATIONS = 6 + MAX_WAITS };

static void simplify(Step *step, int way) {
  switch (way) {
    case 0:
      step->thread = 0;
      break;
    case 1:
      step->event = 0;
      break;
    case 2:
      if (step->trigger) step->trigger = step->made = 0;
      break;
    case 3:
      step->flags &= ~(THEN_FLUSH | OUT_OF_ORDER | PROFILING);
      break;
    case 4:
      step->flags &= ~(READ_WRITE | READ_ONLY | WRITE_ONLY | HOST_READ_ONLY | HOST_WRITE_ONLY |
                       HOST_NO_ACCESS | ALLOC_HOST_PTR | SLOW | ACCUMULATE | NEW_KERNEL);
      break;
    case 5:
      if (step->operation->traits & MAY_BLOCK) step->flags |= BLOCKING;
      break;
    default:
      step->waits[way - 6] = 0;
  }
}

static bool simplify_steps(void) {
  static Program edited;
  bool has_changed = false;
  for (int way = 0; way < SIMPLIFICATIONS; way++) {
    for (int i = 0; i < best.length && seconds_now() < deadline; i++) {
      edited = best;
      simplify(&edited.steps[i], way);
      if (memcmp(&edited.steps[i], &best.steps[i], sizeof(Step))) has_changed |= try_edit(&edited);
    }
  }
  return has_changed;
}

bool shrink(Program *program, Outcome *outcome, double seconds) {
  failure = *outcome;
  deadline = seconds_now() + seconds;
  int run = 0;
  for (int runs = 20; !run && runs <= 2000; runs *= 10) {
    needs_new_process = false;
    if ((run = fails(program, runs))) break;
    needs_new_process = true;
    run = fails(program, 1);
  }
  if (!run) return false;
  repeats = MIN(10 + 3 * run, 300);
  if (!remove_other_memory(0)) remove_other_memory(1);
  for (int count = best.length / 2; count > 1; count /= 2) remove_steps(count);
  for (bool goes_on = true; goes_on;) {
    goes_on = remove_steps(1);
    goes_on |= simplify_steps();
  }
  *program = best;
  *outcome = failure;
  return true;
}
