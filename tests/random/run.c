// Gives each thread of a program its steps, and has them wait for each other only where the model says so.
#include "run.h"

#include <pthread.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "device.h"

Progress *progress;
Handle handles[MAX_OBJECTS];
cl_platform_id platform;
cl_device_id device_ids[MAX_DEVICES];
cl_context context;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
// The calls and callbacks that have not begun, and those that have ended.
static Nodes to_come, ended;
static _Thread_local int current_step;
// The event of a blocking command, where the program keeps none and the runner needs one.
static _Thread_local cl_event spare_event;

void note_failure(const char *format, ...) {
  static pthread_mutex_t noting = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&noting);
  if (!progress->message[0]) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(progress->message, sizeof progress->message, format, arguments);
    va_end(arguments);
    progress->failed_step = current_step;
  }
  pthread_mutex_unlock(&noting);
}

void check_code(cl_int code, const char *call) {
  if (code != CL_SUCCESS) fail("%s gave %d", call, code);
}

cl_uint count_waits(const Step *step) {
  cl_uint count = 0;
  for (int i = 0; i < MAX_WAITS; i++) count += step->waits[i] != 0;
  return count;
}

const cl_event *list_waits(const Step *step, cl_event list[MAX_WAITS]) {
  int count = 0;
  for (int i = 0; i < MAX_WAITS; i++)
    if (step->waits[i]) list[count++] = handles[step->waits[i]].event;
  return count ? list : NULL;
}

static bool needs_waiting_for(const Step *step) {
  return step->operation->traits & COMMAND && step->flags & BLOCKING && !allows(BLOCKING_COMPLETES);
}

cl_event *event_of(const Step *step) {
  return step->event ? &handles[step->event].event : needs_waiting_for(step) ? &spare_event : NULL;
}

uint8_t *row_at(const Step *step, const Place *place, size_t row) {
  const Handle *handle = &handles[place->id];
  const size_t *pitch = object(place->id)->kind == IMAGE_MAP ? handle->pitch : place->pitch;
  size_t y = place->origin[1] + row % step->size[1], z = place->origin[2] + row / step->size[1];
  return handle->bytes + place->origin[0] + (pitch[0] ? y * pitch[0] + z * pitch[1] : row * step->size[0]);
}

void write_noise(const Step *step, uint8_t *bytes, size_t count, size_t first) {
  for (size_t i = 0, key = step->key; i < count; i++) bytes[i] = noise(key, first + i);
}

void compare(const Step *step, const uint8_t *bytes, size_t count, size_t first) {
  const Cell *cells = expected[step - planned] + first;
  size_t wrong = 0, at = 0;
  uint8_t found = 0;
  for (size_t i = 0; i < count; i++) {
    uint8_t byte = bytes[i];
    if (byte == cells[i] || cells[i] & UNKNOWN || wrong++) continue;
    at = i;
    found = byte;
  }
  if (wrong)
    note_failure("wrong bytes: %zu in a row of %zu, of which the first, at %zu, is 0x%02x and not 0x%02x",
                 wrong, count, first + at, found, cells[at]);
}

uint8_t *new_pages(size_t size) {
  void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) fail("mmap failed: %m");
  return bytes;
}

void free_pages(uint8_t *bytes, size_t size) {
  if (munmap(bytes, size)) fail("munmap failed: %m");
}

static void announce(Node node) {
  pthread_mutex_lock(&lock);
  if (has(&ended, node)) fail("a callback ran twice");
  add(&ended, node);
  progress->steps_done++;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

// Notes that a call or a callback begins, or that a blocking call returns. All that happens before it must
// have begun, or something has ended too soon, such as a command behind a user event that is not yet set.
static void reach(Node node) {
  pthread_mutex_lock(&lock);
  drop(&to_come, node);
  EACH_NODE(later, &to_come) {
    if (happens_before(later, node))
      note_failure("it comes too soon: before a step that it depends on has begun");
  }
  pthread_mutex_unlock(&lock);
}

static void wait_for(const Nodes *nodes) {
  pthread_mutex_lock(&lock);
  EACH_NODE(node, nodes) {
    while (!has(&ended, node)) pthread_cond_wait(&changed, &lock);
  }
  pthread_mutex_unlock(&lock);
}

static void call_back(const Step *step, cl_int status) {
  // A driver may run a callback inside another call.
  int outer = current_step;
  progress->current[MAX_THREADS] = current_step = step - planned + 1;
  if (status != CL_COMPLETE) fail("a callback was given the status %d", status);
  reach(moments[step - planned].action);
  step->operation->run(step);
  progress->current[MAX_THREADS] = 0;
  announce(moments[step - planned].action);
  current_step = outer;
}

static void CL_CALLBACK on_complete(cl_event event, cl_int status, void *step) {
  (void)event;
  call_back(step, status);
}

static void CL_CALLBACK on_deleted(cl_mem mem, void *step) {
  (void)mem;
  call_back(step, CL_COMPLETE);
}

static void run_step(Step *step) {
  const Handle *trigger = &handles[step->trigger];
  if (!step->trigger)
    step->operation->run(step);
  else if (object(step->trigger)->kind & MEM)
    CL(clSetMemObjectDestructorCallback, trigger->mem, on_deleted, step);
  else
    CL(clSetEventCallback, trigger->event, CL_COMPLETE, on_complete, step);
  if (step->flags & THEN_FLUSH) CL(clFlush, queue_of(step));
  if (needs_waiting_for(step)) {
    CL(clWaitForEvents, 1, event_of(step));
    if (!step->event) CL(clReleaseEvent, spare_event);
  }
}

static void *run_thread(void *argument) {
  int thread = (intptr_t)argument;
  for (int i = 0; i < model.step_count; i++) {
    if (planned[i].thread != thread) continue;
    progress->current[thread] = current_step = i + 1;
    wait_for(&moments[i].awaits);
    reach(moments[i].call);
    run_step(&planned[i]);
    reach(moments[i].end);
    announce(moments[i].end);
  }
  progress->current[thread] = current_step = 0;
  return NULL;
}

void run_program(void) {
  pthread_t threads[MAX_THREADS];
  to_come = ended = (Nodes){0};
  for (int i = 0; i < model.step_count; i++) {
    add(&to_come, moments[i].call);
    if (planned[i].trigger) add(&to_come, moments[i].action);
  }
  for (intptr_t i = 1; i < MAX_THREADS; i++)
    if (model.last_of_thread[i] && pthread_create(&threads[i], NULL, run_thread, (void *)i))
      fail("cannot start a thread");
  run_thread(0);
  for (int i = 1; i < MAX_THREADS; i++)
    if (model.last_of_thread[i]) pthread_join(threads[i], NULL);
  // The next program takes this one's place in memory, so no callback may still be running.
  Nodes callbacks = {0};
  EACH_LIVE(id, CALLBACK) add(&callbacks, object(id)->node);
  wait_for(&callbacks);
}
