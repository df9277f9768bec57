// What the host does by itself: its own memory, stores and loads, and its threads.
#include <sys/mman.h>
#include <unistd.h>

#include "operation.h"

// Allocates host memory and fills it.
static void pick_host(Step *step) {
  pick_new(step, HOST);
  step->size[0] = pick_allocation_size();
  step->key = 1 + below(999);
}
static void plan_host(const Step *step) {
  add_effect((Effect){FILL, .to = make_storage(step, HOST)->view, .key = step->key});
}
static void run_host(const Step *step) {
  write_noise(step, handles[step->made].bytes = new_pages(step->size[0]), step->size[0], 0);
}
OPERATION(host, 12, BASIC)

// Makes host memory read-only, as a table of constants is.
static void pick_protect(Step *step) { step->to.id = pick_object(HOST); }
static void plan_protect(const Step *step) {
  require(is_quiet(step->to.id));
  touch(step->to.id, &object(step->to.id)->view, WRITES);
  object(step->to.id)->is_constant = true;
}
static void run_protect(const Step *step) {
  if (mprotect(handles[step->to.id].bytes, object(step->to.id)->view.size[0], PROT_READ))
    fail("mprotect: %m");
}
OPERATION(protect, 1, 0)

static void pick_store(Step *step) {
  pick_places(step, one_in(2) ? MAPS : HOST_SIDE | MAPS, 0, LINEAR);
  step->key = 1 + below(999);
}
static void plan_store(const Step *step) { affect(step, FILL); }
static void run_store(const Step *step) {
  for (size_t row = 0; row < step->size[1] * step->size[2]; row++)
    write_noise(step, row_at(step, &step->to, row), step->size[0], row * step->size[0]);
}
OPERATION(store, 5, IN_CALLBACK)

// Compares memory that the host can read with the model.
static void pick_check(Step *step) { pick_places(step, 0, one_in(2) ? MAPS : HOST_SIDE | MAPS, LINEAR); }
static void plan_check(const Step *step) { affect(step, EXPECT); }
static void run_check(const Step *step) {
  for (size_t row = 0; row < step->size[1] * step->size[2]; row++)
    compare(step, row_at(step, &step->from, row), step->size[0], row * step->size[0]);
}
OPERATION(check, 5, IN_CALLBACK)

// Sleeps for `value` microseconds, on either side of the time for which TeleCL keeps a batch.
static void pick_sleep(Step *step) { step->value = ONE_OF(50, 300, 1500); }
static void plan_sleep(const Step *step) { (void)step; }
static void run_sleep(const Step *step) { usleep(step->value); }
OPERATION(sleep, 1, 0)

// Waits until the thread `value` has taken all of its steps so far. The runner does all such waiting.
static void pick_join(Step *step) { step->value = below(MAX_THREADS); }
static void plan_join(const Step *step) {
  require(step->value < MAX_THREADS && (int)step->value != step->thread && model.last_of_thread[step->value]);
  await(model.last_of_thread[step->value]);
}
static void run_join(const Step *step) { (void)step; }
OPERATION(join, 1, 0)

// Waits until a callback has run.
static void pick_await(Step *step) { step->from.id = pick_object(CALLBACK); }
static void plan_await(const Step *step) { await(object(step->from.id)->node); }
static void run_await(const Step *step) { (void)step; }
OPERATION(await, 2, 0)

// A callback that does nothing. Like any other, it must run once, and not too soon.
static void pick_callback(Step *step) {
  step->trigger = pick_object(ONE_OF(MEM, EVENTS));
  step->made = unused_id();
}
static void plan_callback(const Step *step) { require(step->trigger); }
static void run_callback(const Step *step) { (void)step; }
OPERATION(callback, 3, IN_CALLBACK)
