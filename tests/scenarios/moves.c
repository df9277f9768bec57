// Programs for the tests of moving, parking and fail-over. Each pauses where the test takes its worker away.
#include "scenario.h"

#define WORDS (MIB / sizeof(cl_uint))

static atomic_int callbacks;

static void CL_CALLBACK count(cl_event event, cl_int status, void *data) {
  (void)event, (void)data;
  EXPECT(status, CL_COMPLETE);
  callbacks++;
}

static cl_ulong time_of(cl_event event, cl_profiling_info name) {
  return INFO(clGetEventProfilingInfo, event, name);
}

static cl_mem random_buffer(size_t size) {
  unsigned char *bytes = random_bytes(size);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, bytes);
  free(bytes);
  return buffer;
}

// A kernel whose header and program no longer exist.
static cl_kernel multiplier(void) {
  FILE *header = fopen("factor.h", "w");
  if (!header) abort();
  fputs("#define FACTOR 3\n", header);
  fclose(header);
  cl_kernel kernel = kernel_of(
      "#include \"factor.h\"\n"
      "kernel void a(global uint *v) { *v = 0; }\n"
      "kernel void k(global uint *v) { v[get_global_id(0)] *= FACTOR; }",
      "-I .");
  OK(remove("factor.h"));
  OK(clReleaseProgram((cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM)));
  return kernel;
}

static bool has_fine_svm(void) { return ability(CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER; }

typedef struct Link {
  struct Link *next;
  cl_ulong value;
} Link;

// Links in two allocations, one of which a kernel reaches only through a stored pointer.
static Link *linked_pair(cl_svm_mem_flags grain) {
  Link *first = clSVMAlloc(context, grain, sizeof(Link), 0), *second = clSVMAlloc(context, grain, 3 * MIB, 0);
  REQUIRE(first && second);
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, first, &(Link){second, 1}, sizeof(Link), ALONE));
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, second, &(Link){NULL, 2}, sizeof(Link), ALONE));
  return first;
}

static cl_ulong add_along(Link *first) {
  static cl_kernel kernel;
  if (!kernel)
    kernel = kernel_of(
        "typedef struct Link { global struct Link *next; ulong value; } Link;\n"
        "kernel void k(global void *at) { global Link *link = at; link->value += link->next->value *= 10; }",
        "");
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, first, sizeof(Link), ALONE));
  Link *second = first->next;
  OK(clEnqueueSVMUnmap(queue, first, ALONE));
  OK(clSetKernelArgSVMPointer(kernel, 0, first));
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof second, &second));
  OK(launch(queue, kernel, 1, ALONE));
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, first, sizeof(Link), ALONE));
  cl_ulong value = first->value;
  OK(clEnqueueSVMUnmap(queue, first, ALONE));
  return value;
}

// Leaves a CPU driver's heap with much room, and then allocates SVM.
PROGRAM(allocate_after_many_frees) {
  cl_mem buffers[160];
  for (int round = 0; round < 2; round++) {
    for (size_t i = 0; i < COUNT(buffers); i++) buffers[i] = zeroed(4 * MIB);
    OK(clFinish(queue));
    for (size_t i = 0; i < COUNT(buffers) - 1; i++) OK(clReleaseMemObject(buffers[i]));
  }
  OK(clFinish(queue));
  Link *first = linked_pair(0);
  pause_at("ready");
  EXPECT(add_along(first), 21);
}

// Holds some of all that a session can.
PROGRAM(hold_everything) {
  cl_command_queue timed = queue_with(CL_QUEUE_PROFILING_ENABLE), gated = queue_with(0);
  cl_kernel add = adder(), multiply = multiplier();
  cl_kernel say = kernel_of("kernel void k(global uint *v) { printf(\"the kernel sees %u\\n\", *v); }", "");
  cl_mem whole = random_buffer(3 * MIB), mapped = random_buffer(MIB), temporary = random_buffer(MIB);
  cl_mem part = MAKE(clCreateSubBuffer, whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){MIB, MIB});
  cl_event before, after, last, gate = MAKE(clCreateUserEvent, context), failed = MAKE(clCreateUserEvent, context);
  OK(clSetUserEventStatus(failed, -1));

  const size_t origin[3] = {0}, region[3] = {700, 300, 1}, image_bytes = 700 * 300 * 4;
  cl_image_desc description = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 700, .image_height = 300};
  unsigned char *pixels = random_bytes(image_bytes), *input = random_bytes(MIB), *output = calloc(1, MIB);
  cl_mem image = !has_images() ? NULL
                               : MAKE(clCreateImage, context, CL_MEM_COPY_HOST_PTR,
                                      &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT8}, &description, pixels);
  Link *lists[] = {has_svm() ? linked_pair(0) : NULL, has_fine_svm() ? linked_pair(CL_MEM_SVM_FINE_GRAIN_BUFFER) : NULL};
  for (size_t i = 0; i < COUNT(lists); i++)
    if (lists[i]) EXPECT(add_along(lists[i]), 21);

  // On one machine, the second mapping of a buffer is in memory that the worker shares.
  cl_uint *words = NULL;
  for (int i = 0; i < 2; i++) {
    if (words) OK(clEnqueueUnmapMemObject(queue, mapped, words, ALONE));
    words = MAKE(clEnqueueMapBuffer, queue, mapped, CL_TRUE, CL_MAP_WRITE, 0, MIB, ALONE);
    words[i] = 7;
  }

  SET(add, 0, part);
  SET(add, 1, (cl_uint)5);
  SET(say, 0, part);
  OK(launch(timed, add, WORDS, 0, NULL, &before));
  OK(launch(timed, say, 1, ALONE));
  OK(clFinish(timed));

  // These commands wait for the user event, with a queue, a buffer and a kernel that have been released.
  SET(multiply, 0, temporary);
  OK(clEnqueueWriteBuffer(gated, temporary, CL_FALSE, 0, MIB / 2, input, 1, &gate, NULL));
  OK(launch(gated, multiply, WORDS, ALONE));
  OK(clEnqueueReadBuffer(gated, temporary, CL_FALSE, 0, MIB, output, 0, NULL, &last));
  OK(clSetEventCallback(last, CL_COMPLETE, count, NULL));
  OK(clFlush(gated));
  OK(clReleaseKernel(multiply));
  OK(clReleaseMemObject(temporary));
  if (remote) OK(clReleaseCommandQueue(gated));

  pause_at("ready");

  EXPECT(callbacks, 0);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  await_count(&callbacks, 1);
  SAME(digest(output, MIB));
  OK(launch(timed, add, WORDS, 0, NULL, &after));
  OK(launch(timed, say, 1, ALONE));
  OK(clFinish(timed));
  cl_ulong gap = time_of(after, CL_PROFILING_COMMAND_QUEUED) - time_of(before, CL_PROFILING_COMMAND_END);
  REQUIRE(gap < 600000000000);
  SAME(contents(whole));
  words[WORDS - 1] = 9;
  OK(clEnqueueUnmapMemObject(queue, mapped, words, ALONE));
  SAME(contents(mapped));
  if (image) {
    memset(pixels, 0, image_bytes);
    OK(clEnqueueReadImage(queue, image, CL_TRUE, origin, region, 0, 0, pixels, ALONE));
    SAME(digest(pixels, image_bytes));
  }
  for (size_t i = 0; i < COUNT(lists); i++)
    if (lists[i]) EXPECT(add_along(lists[i]), 221);
  if (remote) {
    OK(clEnqueueMarkerWithWaitList(timed, 1, &failed, &last));
    EXPECT(clWaitForEvents(1, &last), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  }
  free(pixels), free(input), free(output);
}

static void *await_line(void *has_come) {
  pause_at("ready");
  *(atomic_bool *)has_come = true;
  return NULL;
}

// Has `parameter` MiB that no kernel writes, and counts in another MiB without a rest until it is resumed.
PROGRAM(keep_counting) {
  static atomic_bool is_resumed;
  cl_mem still = random_buffer((size_t)parameter * MIB), counters = zeroed(MIB);
  uint32_t expected = contents(still), rounds = 0;
  cl_kernel add = adder();
  SET(add, 0, counters);
  SET(add, 1, (cl_uint)1);
  pthread_t reader;
  OK(pthread_create(&reader, NULL, await_line, &is_resumed));
  while (!is_resumed) {
    for (int i = 0; i < 5; i++, rounds++) OK(launch(queue, add, 1000, ALONE));
    EXPECT(first_word(counters), rounds);
  }
  EXPECT(contents(still), expected);
}

// Has a buffer and SVM of just over `parameter` MiB each. Until it is resumed, each launch changes a word of both.
PROGRAM(keep_touching) {
  static atomic_bool is_resumed;
  const size_t size = (size_t)parameter * MIB + 12, words = size / sizeof(cl_uint);
  cl_uint *expected = (cl_uint *)random_bytes(size), *got = malloc(size), *shared = clSVMAlloc(context, 0, size, 0);
  if (!got || !shared) abort();
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, expected);
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, expected, size, ALONE));
  cl_kernel touch = kernel_of("kernel void k(global uint *a, global uint *b, uint at) { a[at] ^= 1, b[at] ^= 1; }", "");
  SET(touch, 0, buffer);
  OK(clSetKernelArgSVMPointer(touch, 1, shared));
  pthread_t reader;
  OK(pthread_create(&reader, NULL, await_line, &is_resumed));
  for (cl_uint round = 0; !is_resumed; round++) {
    // Some words keep changing back to what an earlier snapshot has seen.
    const cl_uint at = round % 3 == 0 ? random_below(words) : round % 3 == 1 ? words - 1 : words / 2;
    SET(touch, 2, at);
    OK(launch(queue, touch, 1, ALONE));
    OK(clFinish(queue));
    expected[at] ^= 1;
    usleep(20000);
  }
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, got, ALONE));
  EXPECT(memcmp(got, expected, size), 0);
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, got, shared, size, ALONE));
  EXPECT(memcmp(got, expected, size), 0);
  free(expected), free(got);
}

// Writes `parameter` MiB, changes them and reads them back, without a rest until it is resumed.
PROGRAM(keep_transferring) {
  static atomic_bool is_resumed;
  const size_t size = (size_t)parameter * MIB, words = size / sizeof(cl_uint);
  cl_uint *sent = (cl_uint *)random_bytes(size), *got = malloc(size);
  if (!got) abort();
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, size, NULL);
  cl_kernel add = adder();
  SET(add, 0, buffer);
  SET(add, 1, (cl_uint)1);
  pthread_t reader;
  OK(pthread_create(&reader, NULL, await_line, &is_resumed));
  while (!is_resumed) {
    OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, size, sent, ALONE));
    OK(launch(queue, add, 1000, ALONE));
    OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, size, got, ALONE));
    OK(clEnqueueFillBuffer(queue, buffer, "", 1, 0, size, ALONE));
    OK(clFinish(queue));
    for (size_t i = 0; i < words; i++) EXPECT(got[i], sent[i] + (i < 1000));
    for (size_t i = 0; i < words; i++) sent[i] = sent[i] * 747796405u + 1;
  }
  free(sent), free(got);
}

// Makes no call after its pause, or with a `parameter` only releases what it has.
PROGRAM(pause_and_leave) {
  OK(clFinish(queue));
  pause_at("ready");
  if (!parameter) return;
  OK(clReleaseCommandQueue(queue));
  OK(clReleaseContext(context));
}

// Enqueues launches that take about eight seconds in all, and says whether they have outlasted its pause. They
// follow a user event, and another is never set.
PROGRAM(run_a_backlog) {
  cl_command_queue timed = queue_with(CL_QUEUE_PROFILING_ENABLE);
  cl_kernel kernel = kernel_of(
      "kernel void k(global volatile uint *v, uint n) { for (uint i = 0; i < n; i++) v[1]++; v[0]++; }", "");
  cl_mem buffer = zeroed(8);
  cl_uint launches = 0;
  cl_event last;
  SET(kernel, 0, buffer);
  // A busy machine can make a short kernel look long, so it must be long three times in a row.
  for (cl_uint steps = 1000, long_runs = 0; long_runs < 3; launches++) {
    SET(kernel, 1, steps);
    OK(launch(timed, kernel, 1, 0, NULL, &last));
    OK(clFinish(timed));
    cl_ulong nanos = time_of(last, CL_PROFILING_COMMAND_END) - time_of(last, CL_PROFILING_COMMAND_START);
    long_runs = nanos < 20000000 ? 0 : long_runs + 1;
    if (!long_runs) steps *= 2;
  }
  cl_event gate = MAKE(clCreateUserEvent, context);
  MAKE(clCreateUserEvent, context);
  OK(clEnqueueMarkerWithWaitList(timed, 1, &gate, NULL));
  for (int i = 0; i < 300; i++, launches++) OK(launch(timed, kernel, 1, 0, NULL, i == 299 ? &last : NULL));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  pause_at("ready");
  puts(status_of(last) == CL_COMPLETE ? "it had finished" : "it was still running");
  OK(clWaitForEvents(1, &last));
  EXPECT(first_word(buffer), launches);
}

// Its kernel gives a buffer's address, which differs from one worker to the next. With a `parameter`, that is
// written to fine-grained SVM if the device has any.
PROGRAM(read_an_address) {
  cl_kernel kernel = kernel_of("kernel void k(global ulong *to, global ulong *v) { *to = (ulong)v; }", "");
  cl_mem buffer = zeroed(8);
  cl_ulong address;
  SET(kernel, 0, buffer);
  SET(kernel, 1, buffer);
  if (parameter && has_fine_svm())
    OK(clSetKernelArgSVMPointer(kernel, 0, clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER, 8, 0)));
  OK(launch(queue, kernel, 1, ALONE));
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof address, &address, ALONE));
  pause_at("ready");
  printf("the next read gives %d\n", clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 8, &address, ALONE));
}

// Checkpoints can be taken while the launch that crashes is still waiting for its turn.
PROGRAM(crash_behind_a_backlog) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global volatile uint *v) {\n"
      "  for (uint i = 0; i < 2000000; i++) v[1]++;\n"
      "  if (++v[0] == 200) *(global volatile uint *)(ulong)v[2] = 1;\n"
      "}",
      "");
  SET(kernel, 0, zeroed(12));
  for (int i = 0; i < 200; i++) launch(queue, kernel, 1, ALONE);
  printf("it finishes with %d\n", clFinish(queue));
}

// Tries to build a program again while a launch of it is waiting.
PROGRAM(rebuild_under_a_launch) {
  cl_kernel kernel = kernel_of("kernel void k(global uint *v) { *v = V; }", "-DV=1");
  cl_program program = (cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_mem buffer = zeroed(4);
  SET(kernel, 0, buffer);
  OK(launch(queue, kernel, 1, 1, &gate, NULL));
  OK(clReleaseKernel(kernel));
  clBuildProgram(program, 0, NULL, "-DV=2", NULL, NULL);
  pause_at("ready");
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT(first_word(buffer), 1);
}

PROGRAM(hold_a_pipe) {
  if (!ability(CL_DEVICE_PIPE_SUPPORT)) return (void)puts("unsupported");
  MAKE(clCreatePipe, context, 0, 4, 16, NULL);
  pause_at("ready");
  EXPECT(first_word(zeroed(4)), 0);
}

PROGRAM(hold_a_program_scope_variable) {
  cl_program program = program_of("global uint n; kernel void k(global uint *v) { *v = ++n; }");
  if (clBuildProgram(program, 0, NULL, "-cl-std=CL2.0", NULL, NULL)) return (void)puts("unsupported");
  cl_kernel kernel = MAKE(clCreateKernel, program, "k");
  cl_mem buffer = zeroed(4);
  SET(kernel, 0, buffer);
  for (int i = 1; i <= 2; i++) {
    OK(launch(queue, kernel, 1, ALONE));
    EXPECT(first_word(buffer), i);
    if (i == 1) pause_at("ready");
  }
}
