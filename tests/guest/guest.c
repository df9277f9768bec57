// Programs that do ordinary things to their own process around OpenCL. Each starts with no call made. The same
// file, built as a shared library, is a plug-in that calls OpenCL as it is loaded or unloaded.
#include "../scenarios/scenario.h"

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

cl_platform_id platform;
cl_device_id device;
cl_context context;
cl_command_queue queue;

static void list_devices(void) {
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
}

static void start(void) {
  list_devices();
  context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  queue = queue_with(0);
}

static void stop(void) {
  OK(clReleaseCommandQueue(queue));
  OK(clReleaseContext(context));
}

static void move_a_large_buffer(void) {
  cl_mem buffer = zeroed(4 * MIB);
  EXPECT(first_word(buffer), 0);
  OK(clReleaseMemObject(buffer));
}

static void run_kernel(const char *source, size_t items) {
  cl_kernel kernel = kernel_of(source, "");
  OK(launch(queue, kernel, items, ALONE));
  OK(clFinish(queue));
  OK(clReleaseProgram((cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM)));
  OK(clReleaseKernel(kernel));
}

static void count_callback(cl_event event, cl_int status, void *counter) {
  (void)event, (void)status, ++*(atomic_int *)counter;
}

// The read stays unfinished until the write has been enqueued.
static void write_beside_a_read(void) {
  cl_uint read, written = 1;
  cl_mem buffer = zeroed(4);
  cl_event gate = MAKE(clCreateUserEvent, context);
  OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 4, &read, 1, &gate, NULL));
  cl_command_queue other = queue_with(0);
  cl_mem target = zeroed(4);
  OK(clEnqueueWriteBuffer(other, target, CL_FALSE, 0, 4, &written, ALONE));
  OK(clSetUserEventStatus(gate, CL_COMPLETE) || clFinish(queue) || clFinish(other));
  OK(clReleaseEvent(gate) || clReleaseMemObject(buffer) || clReleaseMemObject(target));
  OK(clReleaseCommandQueue(other));
}

// One job that needs every kind of thread and descriptor that the library has.
static void work(void) {
  atomic_int called = 0;
  cl_event marker;
  start();
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
  OK(clSetEventCallback(marker, CL_COMPLETE, count_callback, &called));
  OK(clFinish(queue));
  await_count(&called, 1);
  OK(clReleaseEvent(marker));
  move_a_large_buffer();
  write_beside_a_read();
  if (has_svm()) clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, MIB, 0));
  run_kernel("kernel void k() { printf(\"worked %d\\n\", 1); }", 1);
  stop();
}

static bool has_role(const char *role) { return !strcmp(getenv("PLUGIN_ROLE") ?: "", role); }

__attribute__((constructor)) static void on_load(void) {
  if (has_role("load")) work();
}

static bool is_program;

__attribute__((destructor)) static void on_unload(void) {
  if (!is_program && has_role("unload")) work();
}

static void *load_plugin(const char *role) {
  OK(setenv("PLUGIN_ROLE", role, 1));
  void *plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
  REQUIRE(plugin);
  return plugin;
}

static void work_in_a_constructor(void) { load_plugin("load"); }

static void work_in_a_destructor(void) { OK(dlclose(load_plugin("unload"))); }

// The plug-in is loaded before the driver, so at exit its destructor runs after the driver's.
static void work_after_the_librarys_destructors(void) {
  load_plugin("unload");
  list_devices();
}

static void work_for_key(void *value) { (void)value, work(); }

static void *set_key_after_working(void *unused) {
  pthread_key_t key;
  work();
  OK(pthread_key_create(&key, work_for_key));
  OK(pthread_setspecific(key, &platform));
  return unused;
}

static void work_as_a_thread_and_the_program_end(void) {
  pthread_t thread;
  OK(pthread_create(&thread, NULL, set_key_after_working, NULL));
  OK(pthread_join(thread, NULL));
  OK(atexit(work));
  start();
}

static void *work_on_a_thread(void *unused) { return work(), unused; }

static void work_on_the_smallest_stack(void) {
  pthread_t thread;
  pthread_attr_t attributes;
  OK(pthread_attr_init(&attributes) || pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN));
  OK(pthread_create(&thread, &attributes, work_on_a_thread, NULL));
  OK(pthread_join(thread, NULL));
}

static void *work_while_cancelled(void *has_worked) {
  OK(pthread_cancel(pthread_self()));
  start();
  write_beside_a_read();
  stop();
  *(bool *)has_worked = true;
  pthread_testcancel();
  return NULL;
}

static void cancel_a_thread(void) {
  pthread_t thread;
  bool has_worked = false;
  void *result;
  // The loader has cancellation points of its own as it starts.
  list_devices();
  OK(pthread_create(&thread, NULL, work_while_cancelled, &has_worked));
  OK(pthread_join(thread, &result));
  REQUIRE(has_worked && result == PTHREAD_CANCELED);
}

static void exit_while_cancelled(void) {
  start();
  OK(pthread_cancel(pthread_self()));
  exit(42);
}

static void *transfer_until_the_end(void *unused) {
  static char bytes[MIB];
  cl_mem buffer = clCreateBuffer(context, 0, MIB, NULL, NULL);
  for (;;) clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, MIB, bytes, ALONE);
  return unused;
}

static void exit_beside_a_first_transfer(void) {
  pthread_t thread;
  start();
  OK(pthread_create(&thread, NULL, transfer_until_the_end, NULL));
  usleep((useconds_t)getpid() % 400);
  exit(42);
}

static int entries_in(const char *path) {
  int count = 0;
  DIR *folder = opendir(path);
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static void hold_nothing_between_jobs(void) {
  int descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
  list_devices();
  for (int job = 0; job < 3; job++) {
    EXPECT(entries_in("/proc/self/fd"), descriptors);
    // The kernel lists a thread for a moment after it has ended.
    for (int tries = 0; tries < 5000 && entries_in("/proc/self/task") != threads; tries++) usleep(1000);
    EXPECT(entries_in("/proc/self/task"), threads);
    work();
  }
}

static void work_with_own_files(void) {
  struct stat file;
  closefrom(3);
  for (int fd = 3; fd < 30; fd++) EXPECT(memfd_create("own", 0), fd);
  // A lease is renewed meanwhile.
  usleep(1500000);
  work();
  for (int fd = 3; fd < 30; fd++) REQUIRE(!fstat(fd, &file) && S_ISREG(file.st_mode) && !file.st_size);
}

static void return_slowly(cl_event event, cl_int status, void *data) {
  (void)event, (void)status, (void)data;
  usleep(100000);
}

// Releases everything without waiting for an unmap or its callback, both of which keep the context.
static void leave_work_unfinished(void) {
  static char host[MIB];
  cl_event unmap;
  start();
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, MIB, host);
  void *mapped = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, MIB, ALONE);
  OK(clEnqueueUnmapMemObject(queue, buffer, memset(mapped, 1, MIB), 0, NULL, &unmap));
  OK(clSetEventCallback(unmap, CL_COMPLETE, return_slowly, NULL));
  OK(clReleaseEvent(unmap));
  OK(clReleaseMemObject(buffer));
  stop();
}

static void close_descriptors_between_jobs(void) {
  list_devices();
  work_with_own_files();
  leave_work_unfinished();
  work_with_own_files();
}

static atomic_int callback_state;
enum { CALLBACK_STARTED = 1, MAY_RETURN, CALLBACK_RETURNED };

static void return_when_told(cl_event event, cl_int status, void *data) {
  (void)data;
  callback_state = CALLBACK_STARTED;
  await_count(&callback_state, MAY_RETURN);
  EXPECT(status_of(event), status);
  callback_state = CALLBACK_RETURNED;
}

static void release_when_told(cl_event event, cl_int status, void *data) {
  (void)status, (void)data;
  await_count(&callback_state, MAY_RETURN);
  OK(clReleaseEvent(event));
  callback_state = CALLBACK_RETURNED;
}

static atomic_int ends;

static void count_event(cl_event event, cl_int status, void *data) {
  (void)event, (void)data;
  EXPECT(status, CL_COMPLETE);
  ends++;
}

static void count_buffer(cl_mem buffer, void *data) {
  (void)buffer, (void)data;
  ends++;
}

// The library must have left no descriptor open, and must not touch those that take their numbers.
static void outlast_the_session(int descriptors) {
  struct stat file;
  EXPECT(entries_in("/proc/self/fd"), descriptors);
  closefrom(3);
  for (int fd = 3; fd < 30; fd++) EXPECT(memfd_create("own", 0), fd);
  if (callback_state == CALLBACK_STARTED) {
    callback_state = MAY_RETURN;
    await_count(&callback_state, CALLBACK_RETURNED);
  }
  usleep(300000);
  work();
  for (int fd = 3; fd < 30; fd++) REQUIRE(!fstat(fd, &file) && S_ISREG(file.st_mode) && !file.st_size);
}

static void leave_a_callback_running(void) {
  int descriptors = entries_in("/proc/self/fd");
  cl_event marker;
  start();
  move_a_large_buffer();
  if (has_svm()) clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, MIB / 2, 0));
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
  OK(clSetEventCallback(marker, CL_COMPLETE, return_when_told, NULL));
  OK(clReleaseEvent(marker));
  await_count(&callback_state, CALLBACK_STARTED);
  stop();
  outlast_the_session(descriptors);
}

static void release_last_in_a_callback(void) {
  int descriptors = entries_in("/proc/self/fd");
  cl_event marker;
  start();
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker));
  OK(clSetEventCallback(marker, CL_COMPLETE, release_when_told, NULL));
  stop();
  callback_state = MAY_RETURN;
  while (callback_state != CALLBACK_RETURNED) continue;
  outlast_the_session(descriptors);
}

static void leave_a_command_waiting(void) {
  int descriptors = entries_in("/proc/self/fd");
  cl_event marker;
  start();
  cl_event never = MAKE(clCreateUserEvent, context);
  OK(clEnqueueMarkerWithWaitList(queue, 1, &never, &marker));
  OK(clSetEventCallback(marker, CL_COMPLETE, count_event, NULL));
  OK(clReleaseEvent(marker));
  // On an out-of-order queue, only a barrier holds this one back.
  const cl_queue_properties unordered[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
  cl_command_queue other = MAKE(clCreateCommandQueueWithProperties, context, device, unordered);
  cl_mem buffer = zeroed(4);
  static cl_uint word;
  OK(clEnqueueBarrierWithWaitList(other, 1, &never, NULL));
  OK(clEnqueueReadBuffer(other, buffer, CL_FALSE, 0, sizeof word, &word, ALONE));
  OK(clReleaseMemObject(buffer));
  OK(clReleaseCommandQueue(other));
  OK(clReleaseEvent(never));
  stop();
  outlast_the_session(descriptors);
}

static void leave_a_kernel_running(void) {
  int descriptors = entries_in("/proc/self/fd");
  start();
  cl_mem flag = zeroed(4);
  cl_kernel kernel = kernel_of("kernel void k(volatile global int *flag) { while (!*flag); }", NULL);
  SET(kernel, 0, flag);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clReleaseProgram((cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM)));
  OK(clReleaseKernel(kernel));
  OK(clReleaseMemObject(flag));
  stop();
  outlast_the_session(descriptors);
}

// The test holds the link back until the last release has returned. `AWAIT` names what the program then waits for.
static void await_work_after_release(void) {
  static volatile cl_uint word = 1;
  const char *awaited = getenv("AWAIT");
  cl_event fill;
  int descriptors = entries_in("/proc/self/fd");
  setvbuf(stdout, NULL, _IOLBF, 0);
  start();
  // Two user events are never set. One has a callback, and a command of another queue waits for the other.
  cl_event never[] = {MAKE(clCreateUserEvent, context), MAKE(clCreateUserEvent, context)};
  cl_command_queue stuck = MAKE(clCreateCommandQueueWithProperties, context, device, NULL);
  OK(clSetEventCallback(never[0], CL_COMPLETE, count_event, NULL));
  OK(clEnqueueMarkerWithWaitList(stuck, 1, &never[1], NULL));
  for (int i = 0; i < 2; i++) OK(clReleaseEvent(never[i]));
  OK(clReleaseCommandQueue(stuck));
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_mem buffer = zeroed(4);
  OK(clFinish(queue));
  pause_at("ready");
  if (!strcmp(awaited, "destructor")) OK(clSetMemObjectDestructorCallback(buffer, count_buffer, NULL));
  OK(clEnqueueFillBuffer(queue, buffer, "", 1, 0, 4, 1, &gate, &fill));
  if (!strcmp(awaited, "callback")) OK(clSetEventCallback(fill, CL_COMPLETE, count_event, NULL));
  if (!strcmp(awaited, "read")) OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 4, (void *)&word, ALONE));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clReleaseEvent(gate));
  OK(clReleaseEvent(fill));
  OK(clReleaseMemObject(buffer));
  stop();
  EXPECT(ends, 0);
  pause_at("released");
  while (word && !ends) sched_yield();
  if (ends) outlast_the_session(descriptors);
}

static void fork_between_jobs(void) {
  int status = -1;
  work();
  leave_work_unfinished();
  if (!fork()) work(), _exit(0);
  REQUIRE(wait(&status) > 0);
  EXPECT(status, 0);
  work();
}

// Works on a sub-device that outlasts its sessions, if the driver can make one.
static void keep_a_sub_device(void) {
  cl_device_id parts[1024];
  cl_uint count;
  list_devices();
  const cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
  if (clCreateSubDevices(device, equally, COUNT(parts), parts, &count)) parts[0] = device, count = 1;
  while (--count) OK(clReleaseDevice(parts[count]));
  for (int job = 0; job < 2; job++) {
    int status = -1;
    work_with_own_files();
    if (!fork()) OK(clReleaseContext(MAKE(clCreateContext, NULL, 1, parts, NULL, NULL))), _exit(0);
    REQUIRE(wait(&status) > 0 && !status);
    context = MAKE(clCreateContext, NULL, 1, parts, NULL, NULL);
    queue = MAKE(clCreateCommandQueue, context, parts[0], 0);
    move_a_large_buffer();
    stop();
  }
  OK(clReleaseDevice(parts[0]));
}

static void fork_with_a_buffer_mapped(void) {
  int status = -1, written[2];
  start();
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_ALLOC_HOST_PTR, 8 * MIB, NULL);
  volatile int *words = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, 8 * MIB, ALONE);
  words[0] = words[MIB] = 1;
  OK(pipe(written));
  if (!fork()) {
    REQUIRE(read(written[0], &status, 1) == 1);
    words[0] = 9;
    _exit(words[MIB] != 1);
  }
  words[MIB] = 2;
  REQUIRE(write(written[1], "", 1) == 1 && wait(&status) > 0);
  EXPECT(status, 0);
  OK(clEnqueueUnmapMemObject(queue, buffer, (void *)words, ALONE));
  EXPECT(first_word(buffer), 1);
}

static void start_again_by_exec(void) {
  start();
  move_a_large_buffer();
  if (getenv("HAS_STARTED")) return;
  OK(setenv("HAS_STARTED", "1", 1));
  OK(execl("/proc/self/exe", "guest", "start_again_by_exec", NULL));
}

static void reopen_the_standard_streams(void) {
  for (int fd = 0; fd < 3; fd++) close(fd);
  start();
  move_a_large_buffer();
  REQUIRE(!has_svm() || clSVMAlloc(context, CL_MEM_READ_WRITE, MIB, 0));
  for (int fd = 0; fd < 3; fd++) EXPECT(open("/dev/null", O_RDWR), fd);
}

static void print_around_a_kernel(void) {
  start();
  puts("one");
  run_kernel("kernel void k() { printf(\"two %d\\n\", 2); }", 1);
  puts("three");
  flockfile(stdout);
  run_kernel("kernel void k() { printf(\"four %d\\n\", 4); }", 1);
  funlockfile(stdout);
}

static void *drain_late(void *pipe_end) {
  static char text[64 * KIB];
  size_t total = 0;
  sleep(6);
  for (ssize_t count; (count = read(*(int *)pipe_end, text, sizeof text)) > 0;) total += (size_t)count;
  return (void *)total;
}

static void print_into_a_full_pipe(void) {
  int ends[2];
  pthread_t reader;
  void *total;
  start();
  OK(pipe(ends));
  REQUIRE(fcntl(ends[1], F_SETPIPE_SZ, 4096) > 0 && dup2(ends[1], 1) == 1 && !close(ends[1]));
  OK(pthread_create(&reader, NULL, drain_late, &ends[0]));
  run_kernel("kernel void k() { printf(\"%099d\\n\", 0); }", 1000);
  move_a_large_buffer();
  close(1);
  OK(pthread_join(reader, &total));
  EXPECT(total, 100 * 1000);
}

// Runs a job, says so, and runs another for each line on stdin.
static void run_jobs_on_request(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  do {
    start();
    move_a_large_buffer();
    stop();
    puts("idle");
  } while (getchar() == '\n');
}

// As above, but it pauses inside each job.
static void pause_inside_jobs(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (int job = 0; job < 3; job++) {
    start();
    pause_at("busy");
    stop();
    usleep(700000);
  }
}

static void print_the_platforms(void) {
  char name[256];
  cl_uint count;
  OK(clGetPlatformIDs(1, &platform, &count));
  OK(clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof name, name, NULL));
  printf("%u %s\n", count, name);
}

#define RUN_IF_NAMED(program) \
  if (!strcmp(argv[1], #program)) return program(), 0

int main(int argc, char **argv) {
  is_program = true;
  REQUIRE(argc == 2);
  RUN_IF_NAMED(work_in_a_constructor);
  RUN_IF_NAMED(work_in_a_destructor);
  RUN_IF_NAMED(work_after_the_librarys_destructors);
  RUN_IF_NAMED(work_as_a_thread_and_the_program_end);
  RUN_IF_NAMED(work_on_the_smallest_stack);
  RUN_IF_NAMED(cancel_a_thread);
  RUN_IF_NAMED(exit_while_cancelled);
  RUN_IF_NAMED(exit_beside_a_first_transfer);
  RUN_IF_NAMED(hold_nothing_between_jobs);
  RUN_IF_NAMED(close_descriptors_between_jobs);
  RUN_IF_NAMED(leave_a_callback_running);
  RUN_IF_NAMED(leave_a_command_waiting);
  RUN_IF_NAMED(leave_a_kernel_running);
  RUN_IF_NAMED(await_work_after_release);
  RUN_IF_NAMED(release_last_in_a_callback);
  RUN_IF_NAMED(fork_between_jobs);
  RUN_IF_NAMED(keep_a_sub_device);
  RUN_IF_NAMED(fork_with_a_buffer_mapped);
  RUN_IF_NAMED(start_again_by_exec);
  RUN_IF_NAMED(reopen_the_standard_streams);
  RUN_IF_NAMED(print_around_a_kernel);
  RUN_IF_NAMED(print_into_a_full_pipe);
  RUN_IF_NAMED(run_jobs_on_request);
  RUN_IF_NAMED(pause_inside_jobs);
  RUN_IF_NAMED(print_the_platforms);
  return 2;
}
