// Work that must go on while the driver blocks a call, or while another queue is far ahead of its device.
#include "scenario.h"

// Starts what `tests/drivers/blocking.c` takes for a long kernel, in a new queue. Only the test can end it.
static cl_command_queue start_long_kernel(cl_kernel add, cl_mem sum, cl_command_queue_properties flags) {
  cl_command_queue stuck = queue_with(flags);
  SET(add, 0, sum);
  SET(add, 1, 1);
  OK(launch(stuck, add, 1001, ALONE));
  OK(clFlush(stuck));
  return stuck;
}

// Makes a buffer with contents, and checks that a kernel sees them.
static void work(cl_kernel add) {
  cl_uint word = random_below(1000);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof word, &word);
  SET(add, 0, buffer);
  SET(add, 1, 7);
  OK(launch(queue, add, 1, ALONE));
  OK(clFinish(queue));
  EXPECT(first_word(buffer), word + 7);
  OK(clReleaseMemObject(buffer));
}

PROGRAM(release_beside_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  start_long_kernel(add, zeroed(4 * KIB), 0);
  work(add);
  unsigned char *bytes = random_bytes(MIB);
  cl_mem large = MAKE(clCreateBuffer, context, 0, MIB, NULL);
  OK(clEnqueueWriteBuffer(queue, large, CL_TRUE, 0, MIB, bytes, ALONE));
  OK(clEnqueueReadBuffer(queue, large, CL_TRUE, 0, MIB, bytes, ALONE));
  free(bytes);
  OK(clReleaseProgram(program_of("kernel void k(void) {}")));
  cl_context other = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  clSVMFree(other, clSVMAlloc(other, 0, 64 * MIB, 0));
  OK(clReleaseContext(other));
  work(add);
  pause_at("worked");
}

// The server has pinned memory for both contexts.
PROGRAM(free_a_context_beside_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  cl_context other = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  OK(clReleaseCommandQueue(MAKE(clCreateCommandQueueWithProperties, other, device, NULL)));
  cl_mem sum = zeroed(4 * KIB);
  start_long_kernel(add, sum, 0);
  OK(clReleaseContext(other));
  for (int round = 0; round < 2; round++) work(add);
  pause_at("worked");
  start_long_kernel(add, sum, 0);
  work(add);
  pause_at("worked");
}

// On a Unix socket, the mapping lies in a window.
PROGRAM(map_beside_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  cl_mem large = MAKE(clCreateBuffer, context, CL_MEM_ALLOC_HOST_PTR, 4 * MIB, NULL);
  start_long_kernel(add, zeroed(4 * KIB), 0);
  for (cl_uint word = 1; word <= 2; word++) {
    OK(clEnqueueFillBuffer(queue, large, &word, sizeof word, 0, 4 * MIB, ALONE));
    cl_uint *words = MAKE(clEnqueueMapBuffer, queue, large, CL_TRUE, CL_MAP_READ, 0, 4 * MIB, ALONE);
    EXPECT(words[0] + words[MIB - 1], 2 * word);
    OK(clEnqueueUnmapMemObject(queue, large, words, ALONE));
    OK(clFinish(queue));
    pause_at("mapped");
  }
}

static void *use_a_new_context(void *unused) {
  cl_context other = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  OK(clFinish(MAKE(clCreateCommandQueueWithProperties, other, device, NULL)));
  return unused;
}

PROGRAM(work_while_a_context_is_made) {
  cl_kernel add = adder();
  work(add);
  cl_mem sum = zeroed(4 * KIB);
  SET(add, 0, sum);
  OK(launch(queue_with(0), add, 1002, ALONE));
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, use_a_new_context, NULL), 0);
  pause_at("asked");
  work(add);
  puts("worked");
  EXPECT(pthread_join(thread, NULL), 0);
}

// The slab keeps its context, and so do the pins that the context's queue has brought.
PROGRAM(replace_a_context_beside_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  cl_context other = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  cl_command_queue its = MAKE(clCreateCommandQueueWithProperties, other, device, NULL);
  void *memory = clSVMAlloc(other, 0, 64 * MIB, 0);
  OK(clEnqueueSVMMemFill(its, memory, "", 1, 4, ALONE));
  OK(clFinish(its));
  OK(clReleaseCommandQueue(its));
  start_long_kernel(add, zeroed(4 * KIB), 0);
  clSVMFree(other, memory);
  OK(clReleaseContext(other));
  use_a_new_context(NULL);
}

// It needs a quota of 64 MiB.
PROGRAM(allocate_beside_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  cl_mem large = MAKE(clCreateBuffer, context, 0, 56 * MIB, NULL), sum = zeroed(4 * KIB);
  start_long_kernel(add, sum, 0);
  OK(clReleaseMemObject(MAKE(clCreateBuffer, context, 0, 3 * MIB, NULL)));
  work(add);
  pause_at("released 3 MiB");
  MAKE(clCreateBuffer, context, 0, 7 * MIB, NULL);
  work(add);
  pause_at("holding 63 MiB");
  start_long_kernel(add, sum, 0);
  OK(clReleaseMemObject(large));
  pause_at("released 56 MiB");
}

// `parameter` is the properties of the stuck queue.
PROGRAM(launch_behind_a_long_kernel) {
  cl_kernel add = adder();
  work(add);
  cl_mem sum = zeroed(4 * KIB);
  cl_command_queue stuck = start_long_kernel(add, sum, parameter);
  for (size_t i = 0; i < 3000; i++) {
    const size_t offset = 1 + i % 1000, one = 1;
    if (i % 1000 == 0) OK(clEnqueueBarrierWithWaitList(stuck, ALONE));
    OK(clEnqueueNDRangeKernel(stuck, add, 1, &offset, &one, &one, ALONE));
  }
  work(add);
  pause_at("worked");
  OK(clFinish(stuck));
  cl_uint words[1001];
  OK(clEnqueueReadBuffer(queue, sum, CL_TRUE, 0, sizeof words, words, ALONE));
  for (size_t i = 0; i < COUNT(words); i++) EXPECT(words[i], i ? 4 : 1);
}

// On a slow link, the server has soon read all of the large buffer, and its bytes take far longer to arrive.
PROGRAM(read_a_word_beside_a_large_read) {
  enum { SIZE = 16 * MIB };
  cl_command_queue other = queue_with(0);
  cl_mem large = MAKE(clCreateBuffer, context, 0, SIZE, NULL), small = zeroed(4);
  volatile unsigned char* bytes = calloc(1, SIZE);
  cl_event read;
  OK(clEnqueueFillBuffer(other, large, &(char){1}, 1, 0, SIZE, ALONE));
  OK(clEnqueueReadBuffer(other, large, CL_FALSE, 0, SIZE, (void*)bytes, 0, NULL, &read));
  OK(clFlush(other));
  while (!bytes[0]) usleep(1000);
  for (int round = 0; round < 5; round++) EXPECT(first_word(small), 0);
  REQUIRE(status_of(read) > CL_COMPLETE);
  _exit(0);
}

static atomic_int enqueued;

// Enqueues writes of `parameter` bytes for ever, behind a kernel that never ends.
static void* run_ahead(void* kernel) {
  cl_command_queue stuck = queue_with(0);
  cl_mem buffer = zeroed(parameter);
  const unsigned char* bytes = random_bytes(parameter);
  OK(launch(stuck, kernel, 1, ALONE));
  for (;; enqueued++) OK(clEnqueueWriteBuffer(stuck, buffer, CL_FALSE, 0, parameter, bytes, ALONE));
  return NULL;
}

PROGRAM(work_beside_a_backlog) {
  cl_kernel add = adder();
  work(add);
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, run_ahead, endless()), 0);
  // The other thread gets at least this far, and then has to wait.
  while (enqueued * (1 + parameter / 1024) < 32 << 10) usleep(1000);
  for (int before = 0; before != enqueued; usleep(200000)) {
    before = enqueued;
    work(add);
  }
  _exit(0);
}

// It reads its own stdout, but only once it has enqueued more launches than a queue may be ahead by.
PROGRAM(read_own_output_after_many_launches) {
  enum { LAUNCHES = 80000, LINE = 5 };
  int ends[2];
  char text[4096];
  cl_kernel print = kernel_of("kernel void k(int n) { printf(\"%04d\\n\", n); }", "");
  REQUIRE(pipe(ends) == 0 && dup2(ends[1], STDOUT_FILENO) == STDOUT_FILENO);
  SET(print, 0, 7);
  for (int index = 0; index < LAUNCHES; index++) OK(launch(queue, print, 1, ALONE));
  OK(clFlush(queue));
  for (ssize_t left = LAUNCHES * LINE, count; left > 0; left -= count)
    REQUIRE((count = read(ends[0], text, sizeof text)) > 0);
  OK(clFinish(queue));
}
