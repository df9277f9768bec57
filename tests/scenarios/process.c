// Threads, signals, fork and exit, and programs for the tests of faults.
#include <signal.h>
#include <sys/time.h>
#ifdef __linux__
#include <sys/wait.h>
#endif

#include "scenario.h"

static cl_program common_program;

static void *work_alone(void *number) {
  cl_command_queue on = (intptr_t)number % 2 ? queue_with(0) : queue;
  cl_kernel kernel = MAKE(clCreateKernel, common_program, "k");
  for (cl_uint round = 0; round < 40; round++) {
    size_t size = round % 8 ? 64 : MIB;
    cl_uint *words = calloc(1, size);
    if (!words) abort();
    cl_mem buffer = MAKE(clCreateBuffer, context, 0, size, NULL);
    words[0] = round;
    OK(clEnqueueWriteBuffer(on, buffer, round % 2, 0, size, words, ALONE));
    SET(kernel, 0, buffer);
    SET(kernel, 1, (cl_uint)(intptr_t)number);
    OK(launch(on, kernel, 1, ALONE));
    OK(clEnqueueReadBuffer(on, buffer, round % 3 == 0, 0, size, words, ALONE));
    OK(clFinish(on));
    EXPECT(words[0], round + (intptr_t)number);
    OK(clReleaseMemObject(buffer));
    free(words);
  }
  return NULL;
}

SCENARIO(any_thread_may_make_any_call) {
  pthread_t threads[8];
  common_program = (cl_program)INFO(clGetKernelInfo, adder(), CL_KERNEL_PROGRAM);
  for (size_t i = 0; i < COUNT(threads); i++) OK(pthread_create(&threads[i], NULL, work_alone, (void *)i));
  for (size_t i = 0; i < COUNT(threads); i++) OK(pthread_join(threads[i], NULL));
}

#ifdef __linux__
static void ignore(int signal) { (void)signal; }

SCENARIO(a_programs_signals_do_not_disturb_its_waits) {
  cl_mem buffer = zeroed(4 * MIB);
  uint32_t expected = contents(buffer);
  OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
  OK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL));
  for (int i = 0; i < 10; i++) REQUIRE(contents(buffer) == expected && first_word(buffer) == 0);
}

SCENARIO(the_parent_goes_on_whatever_a_forked_child_does) {
  cl_mem buffer = zeroed(MIB);
  for (int calls = 0; remote && calls < 2; calls++) {
    int status = -1;
    pid_t child = fork();
    if (child == 0) {
      // It is told why, in one line.
      close(STDERR_FILENO);
      exit(calls && clFinish(queue) == CL_SUCCESS);
    }
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT(status, 0);
  }
  SAME(contents(buffer));
}
#endif

static cl_mem leftover;

static void release_leftover(void) {
  if (!leftover || !remote) return;
  EXPECT(first_word(leftover), 0);
  OK(clReleaseMemObject(leftover));
}

__attribute__((destructor)) static void release_last(void) {
  // On Windows the session has ended by now, and only a release still works.
  if (!IS_WINDOWS) release_leftover();
  else if (leftover) OK(clReleaseMemObject(leftover));
}

SCENARIO(objects_may_be_released_at_exit_or_never) {
  leftover = zeroed(MIB);
  OK(clRetainMemObject(leftover));
  OK(atexit(release_leftover));
  cl_event never = MAKE(clCreateUserEvent, context);
  SPECIFIED(clEnqueueMarkerWithWaitList(queue_with(0), 1, &never, NULL), CL_SUCCESS);
}

static atomic_int failures;
static void note_failure(cl_event event, cl_int status, void *data) {
  (void)event, (void)data;
  failures += status < 0;
}

// Waits for a kernel that never ends, until the test takes the server away.
PROGRAM(wait_for_ever) {
  unsigned char *host = random_bytes(64 * MIB);
  cl_mem buffer = zeroed(64 * MIB);
  cl_event running, written;
  OK(launch(queue, endless(), 1, 0, NULL, &running));
  OK(clSetEventCallback(running, CL_COMPLETE, note_failure, NULL));
  OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 64 * MIB, host, 0, NULL, &written));
  OK(clFlush(queue));
  puts("waiting");
  REQUIRE(clFinish(queue) < 0);
  free(host);
  REQUIRE(status_of(running) < 0 && status_of(written) < 0);
  await_count(&failures, 1);
  REQUIRE(CODE(clCreateBuffer, context, 0, 4, NULL) < 0);
  REQUIRE(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, &(cl_uint){0}, ALONE) < 0);
  OK(clReleaseMemObject(buffer));
  printf("a new context: %d\n", CODE(clCreateContext, NULL, 1, &device, NULL, NULL));
}

PROGRAM(hold_a_session) {
  cl_mem buffer = zeroed(4);
  EXPECT(first_word(buffer), 0);
  pause_at("connected");
  EXPECT(first_word(buffer), 0);
}

// Moves `parameter` MiB each way, and pauses before and after for its memory to be measured.
PROGRAM(move_a_huge_buffer) {
  const size_t size = (size_t)parameter * MIB;
  unsigned char *host = malloc(size);
  if (!host) abort();
  memset(host, 1, size);
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, size, NULL);
  OK(clEnqueueFillBuffer(queue, buffer, "", 1, 0, size, ALONE));
  OK(clFinish(queue));
  pause_at("before");
  OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, size, host, ALONE));
  host[size - 1] = 0;
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, host, ALONE));
  EXPECT(host[size - 1], 1);
  pause_at("after");
  free(host);
}

// After a pause: a write, a read and a program's source, of 2 MB each.
PROGRAM(move_long_messages) {
  enum { SIZE = 2000000 };
  static char source[SIZE] = "kernel void k(global uint *v) { *v = 7; } //";
  unsigned char *bytes = random_bytes(SIZE);
  cl_mem buffer = zeroed(SIZE);
  for (size_t i = strlen(source); i < SIZE - 1; i++) source[i] = (char)('a' + random_below(26));
  pause_at("ready");
  OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, SIZE, bytes, ALONE));
  EXPECT(contents(buffer), digest(bytes, SIZE));
  cl_kernel kernel = kernel_of(source, "");
  SET(kernel, 0, buffer);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(buffer), 7);
  free(bytes);
}
