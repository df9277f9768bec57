// Programs whose context holds every device of the platform. They need two at least.
#include "scenario.h"

#define LARGE (8 * MIB)

static cl_device_id devices[2];
static cl_command_queue queues[2];

static void open_both(void) {
  OK(clReleaseCommandQueue(queue));
  OK(clReleaseContext(context));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, NULL));
  context = MAKE(clCreateContext, NULL, 2, devices, NULL, NULL);
  for (int i = 0; i < 2; i++)
    queues[i] = MAKE(clCreateCommandQueue, context, devices[i], CL_QUEUE_PROFILING_ENABLE);
  queue = queues[0];
}

static cl_mem random_buffer(cl_mem_flags flags, size_t size) {
  unsigned char *bytes = random_bytes(size);
  cl_mem buffer = MAKE(clCreateBuffer, context, flags | CL_MEM_COPY_HOST_PTR, size, bytes);
  free(bytes);
  return buffer;
}

static cl_mem part_of(cl_mem buffer, size_t origin, size_t size) {
  cl_buffer_region region = {origin, size};
  return MAKE(clCreateSubBuffer, buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
}

// Adds 1 to the first words of a buffer, after an event if there is one.
static cl_event add_on(int which, cl_mem buffer, size_t words, cl_event after) {
  static cl_kernel kernel;
  cl_event done;
  if (!kernel) kernel = adder();
  SET(kernel, 0, buffer);
  SET(kernel, 1, 1u);
  OK(launch(queues[which], kernel, words, after ? 1 : 0, after ? &after : NULL, &done));
  OK(clFlush(queues[which]));
  return done;
}

static void wait_for(cl_event event) { OK(clWaitForEvents(1, &event)); }

// The sum of a buffer's words, by a kernel.
static cl_uint sum_on(int which, cl_mem buffer) {
  static cl_kernel kernel;
  if (!kernel)
    kernel = kernel_of(
        "kernel void k(global const uint *v, uint n, global uint *out) {"
        "  uint sum = 0; for (uint i = 0; i < n; i++) sum += v[i]; *out = sum; }",
        "");
  cl_mem out = zeroed(4);
  cl_uint sum;
  SET(kernel, 0, buffer);
  SET(kernel, 1, (cl_uint)(INFO(clGetMemObjectInfo, buffer, CL_MEM_SIZE) / 4));
  SET(kernel, 2, out);
  OK(launch(queues[which], kernel, 1, ALONE));
  OK(clEnqueueReadBuffer(queues[which], out, CL_TRUE, 0, sizeof sum, &sum, ALONE));
  OK(clReleaseMemObject(out));
  return sum;
}

static cl_int read_word(int which, cl_mem buffer, cl_uint *word) {
  return clEnqueueReadBuffer(queues[which], buffer, CL_TRUE, 0, sizeof *word, word, ALONE);
}

PROGRAM(across_images_and_samplers) {
  enum { SIDE = 300 };
  open_both();
  cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
  cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = SIDE, .image_height = SIDE};
  unsigned char *pixels = random_bytes(SIDE * SIDE * 4);
  cl_mem images[] = {MAKE(clCreateImage, context, CL_MEM_COPY_HOST_PTR, &format, &shape, pixels),
                     MAKE(clCreateImage, context, 0, &format, &shape, NULL)};
  cl_kernel shift = kernel_of(
      "kernel void k(read_only image2d_t from, write_only image2d_t to, sampler_t s) {"
      "  int2 at = (int2)(get_global_id(0), get_global_id(1));"
      "  write_imageui(to, at, read_imageui(from, s, at + (int2)(3, 1))); }",
      "");
  SET(shift, 2, MAKE(clCreateSampler, context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST));
  size_t corner[3] = {0}, all[] = {SIDE, SIDE, 1};
  cl_event last = NULL;
  for (int step = 0; step < 4; step++) {
    cl_event before = last;
    SET(shift, 0, images[step % 2]);
    SET(shift, 1, images[1 - step % 2]);
    OK(clEnqueueNDRangeKernel(queues[step % 2], shift, 2, NULL, all, NULL, !!before, before ? &before : NULL,
                              &last));
    OK(clFlush(queues[step % 2]));
  }
  OK(clEnqueueReadImage(queue, images[0], CL_TRUE, corner, all, 0, 0, pixels, 1, &last, NULL));
  SAME(digest(pixels, SIDE * SIDE * 4));
}

static cl_uint value_on(int which, cl_kernel kernel) {
  cl_mem out = zeroed(4);
  cl_uint word;
  SET(kernel, 0, out);
  OK(launch(queues[which], kernel, 1, ALONE));
  OK(read_word(which, out, &word));
  return word;
}

PROGRAM(across_programs_and_kernels) {
  open_both();
  const char *source = "kernel void k(global uint *out) { *out = VALUE; }";
  cl_program program = program_of(source);
  OK(clBuildProgram(program, 0, NULL, "-DVALUE=7", NULL, NULL));
  size_t sizes[2];
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL));
  unsigned char *binaries[] = {malloc(sizes[0]), malloc(sizes[1])};
  OK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binaries, binaries, NULL));
  cl_int loaded[] = {1, 1};
  cl_program again =
      MAKE(clCreateProgramWithBinary, context, 2, devices, sizes, (const unsigned char **)binaries, loaded);
  OK(clBuildProgram(again, 0, NULL, "", NULL, NULL));
  cl_program object = program_of(source);
  OK(clCompileProgram(object, 0, NULL, "-DVALUE=9", 0, NULL, NULL, NULL, NULL));
  cl_program linked = MAKE(clLinkProgram, context, 0, NULL, "", 1, &object, NULL, NULL);
  cl_program all[] = {program, again, linked};
  for (size_t i = 0; i < COUNT(all); i++) {
    cl_kernel kernel = MAKE(clCreateKernel, all[i], "k");
    SAME(INFO(clGetProgramInfo, all[i], CL_PROGRAM_NUM_DEVICES));
    for (int which = 0; which < 2; which++) {
      OK(loaded[which]);
      SAME(value_on(which, kernel));
      SAME(INFO(clGetProgramBuildInfo, all[i], devices[which], CL_PROGRAM_BUILD_STATUS));
      SAME(INFO(clGetKernelWorkGroupInfo, kernel, devices[which], CL_KERNEL_WORK_GROUP_SIZE));
    }
  }
  if (!remote) return;
  // PoCL keeps one set of options for all of a program's devices.
  cl_program own = program_of(source);
  OK(clBuildProgram(own, 1, &devices[1], "-DVALUE=2", NULL, NULL));
  EXPECT((cl_int)INFO(clGetProgramBuildInfo, own, devices[0], CL_PROGRAM_BUILD_STATUS), CL_BUILD_NONE);
  cl_kernel kernel = MAKE(clCreateKernel, own, "k");
  EXPECT(value_on(1, kernel), 2);
  EXPECT(launch(queues[0], kernel, 1, ALONE), CL_INVALID_PROGRAM_EXECUTABLE);
  OK(clReleaseKernel(kernel));
  OK(clBuildProgram(own, 1, &devices[0], "-DVALUE=1", NULL, NULL));
  kernel = MAKE(clCreateKernel, own, "k");
  for (int which = 0; which < 2; which++) EXPECT(value_on(which, kernel), which + 1);
}

static void count_call(cl_event event, cl_int status, void *calls) {
  (void)event;
  EXPECT(status, CL_COMPLETE);
  ++*(atomic_int *)calls;
}

PROGRAM(across_events) {
  static atomic_int calls;
  open_both();
  cl_mem buffer = zeroed(4);
  cl_event gate = MAKE(clCreateUserEvent, context), events[6];
  for (size_t i = 0; i < COUNT(events); i++) {
    events[i] = add_on(i % 2, buffer, 1, i ? events[i - 1] : gate);
    OK(clSetEventCallback(events[i], CL_COMPLETE, count_call, &calls));
  }
  usleep(100000);
  for (size_t i = 0; i < COUNT(events); i++) REQUIRE(status_of(events[i]) > CL_RUNNING);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  wait_for(events[COUNT(events) - 1]);
  for (size_t i = 0; i < COUNT(events); i++) {
    EXPECT(status_of(events[i]), CL_COMPLETE);
    REQUIRE(INFO(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_START) <=
            INFO(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_END));
  }
  await_count(&calls, COUNT(events));
  SAME(first_word(buffer));
  if (!remote) return;
  // PoCL 3.1 may crash when a user event fails.
  cl_event refusal = MAKE(clCreateUserEvent, context);
  cl_event last = add_on(1, buffer, 1, add_on(0, buffer, 1, refusal));
  OK(clSetUserEventStatus(refusal, -1));
  EXPECT(clWaitForEvents(1, &last), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
}

struct node {
  struct node *next;
  cl_ulong value;
};

PROGRAM(across_svm) {
  enum { NODES = 50000, SIZE = NODES * sizeof(struct node) };
  open_both();
  // The list goes to and fro between two allocations.
  struct node *halves[] = {clSVMAlloc(context, 0, SIZE, 0), clSVMAlloc(context, 0, SIZE, 0)};
  for (int half = 0; half < 2; half++) {
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, halves[half], SIZE, ALONE));
    for (int i = 0; i < NODES; i++)
      halves[half][i] = (struct node){i + half < NODES ? &halves[1 - half][i + half] : NULL, random_below(99)};
    OK(clEnqueueSVMUnmap(queue, halves[half], ALONE));
  }
  OK(clFinish(queue));
  cl_kernel walk = kernel_of(
      "typedef struct { ulong next, value; } Node;"
      "kernel void k(global Node *n) {"
      "  for (ulong sum = 0; n; n = (global Node *)n->next) sum = n->value += sum % 1000; }",
      "");
  OK(clSetKernelArgSVMPointer(walk, 0, halves[0]));
  OK(clSetKernelExecInfo(walk, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof halves[1], &halves[1]));
  for (int step = 0; step < 4; step++) {
    OK(launch(queues[step % 2], walk, 1, ALONE));
    OK(clFinish(queues[step % 2]));
  }
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, halves[1], SIZE, ALONE));
  for (int i = 0; i < NODES; i += NODES / 4) SAME(halves[1][i].value);
}

// Each of three owners, the two devices and the host, writes every third byte.
PROGRAM(across_fine_svm) {
  enum { SIZE = 300 * KIB, STEPS = 12 };
  open_both();
  for (int which = 0; which < 2; which++)
    SPECIFIED(INFO(clGetDeviceInfo, devices[which], CL_DEVICE_SVM_CAPABILITIES),
              CL_DEVICE_SVM_COARSE_GRAIN_BUFFER | CL_DEVICE_SVM_FINE_GRAIN_BUFFER);
  cl_uchar *bytes = clSVMAlloc(context, CL_MEM_SVM_FINE_GRAIN_BUFFER, SIZE, 0);
  memset(bytes, 1, SIZE);
  cl_kernel kernel = kernel_of(
      "kernel void k(global uchar *v, uint to, uint from) {"
      "  global uchar *own = v + 3 * get_global_id(0); own[to] = own[from] + to + 1; }",
      "");
  OK(clSetKernelArgSVMPointer(kernel, 0, bytes));
  for (cl_uint which = 0; which < 2; which++) {
    SET(kernel, 1, which);
    SET(kernel, 2, which);
    OK(launch(queues[which], kernel, SIZE / 3, ALONE));
    OK(clFlush(queues[which]));
  }
  for (int i = 2; i < SIZE; i += 3) bytes[i] = 4;
  for (int which = 0; which < 2; which++) OK(clFinish(queues[which]));
  for (int i = 0; i < SIZE; i++) EXPECT(bytes[i], 2 + i % 3);

  // Each launch takes what the one before has left on the other device, first behind a user event and then freely.
  // Only a marker names the event, and the launch follows that in its queue.
  for (int is_gated = 1; is_gated >= 0; is_gated--) {
    cl_event gate = MAKE(clCreateUserEvent, context), last = gate;
    if (!is_gated) OK(clSetUserEventStatus(gate, CL_COMPLETE));
    for (cl_uint step = 0; step < STEPS; step++) {
      SET(kernel, 1, step % 2);
      SET(kernel, 2, step ? 1 - step % 2 : 2);
      OK(clEnqueueMarkerWithWaitList(queues[step % 2], 1, &last, NULL));
      OK(launch(queues[step % 2], kernel, SIZE / 3, 0, NULL, &last));
      OK(clFlush(queues[step % 2]));
    }
    if (is_gated) {
      for (int i = 2; i < SIZE; i += 3) bytes[i] = (cl_uchar)i;
      OK(clSetUserEventStatus(gate, CL_COMPLETE));
    }
    wait_for(last);
    for (int i = 2; i < SIZE; i += 3) {
      EXPECT(bytes[i - 1], (cl_uchar)(bytes[i] + STEPS / 2 * 3));
      bytes[i] += 7;
    }
  }

  // A buffer over it, and a copy out of it, see the other device's bytes too.
  cl_mem over = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, SIZE, bytes), copy = zeroed(SIZE);
  cl_event added = add_on(0, over, SIZE / 4, NULL);
  OK(clEnqueueWriteBuffer(queues[1], copy, CL_TRUE, 0, SIZE, bytes, 1, &added, NULL));
  SAME(sum_on(0, copy));
  EXPECT(sum_on(1, over), sum_on(0, copy));
}

// It names each phase as that ends, so that the test can count its bytes.
PROGRAM(across_in_phases) {
  open_both();
  cl_mem constant = random_buffer(CL_MEM_READ_ONLY, LARGE), changing = random_buffer(0, LARGE);
  cl_mem early = random_buffer(CL_MEM_READ_ONLY, LARGE), unwanted = random_buffer(0, LARGE);
  cl_uint sums[] = {sum_on(0, constant), sum_on(0, changing), sum_on(0, early), sum_on(0, unwanted)};
  EXPECT(sum_on(1, changing), sums[1]);
  pause_at("ready");

  for (int step = 0; step < 6; step++) EXPECT(sum_on(step % 2, constant), sums[0]);
  pause_at("read-only");

  cl_event last = NULL;
  for (int step = 0; step < 6; step++) last = add_on(step % 2, changing, 10, last);
  wait_for(last);
  EXPECT(sum_on(0, changing), sums[1] + 60);
  pause_at("kernels change a few words");

  cl_uint word = 5;
  OK(clEnqueueFillBuffer(queues[1], constant, &word, sizeof word, MIB, MIB, ALONE));
  OK(clFinish(queues[1]));
  EXPECT(sum_on(0, constant), sum_on(1, constant));
  pause_at("a command changes a part");

  OK(clEnqueueMigrateMemObjects(queues[1], 1, &early, 0, ALONE));
  OK(clFlush(queues[1]));
  pause_at("migrating");

  EXPECT(sum_on(1, early), sums[2]);
  pause_at("migrated");

  OK(clEnqueueMigrateMemObjects(queues[1], 1, &unwanted, CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, ALONE));
  wait_for(add_on(1, unwanted, 1, NULL));
  pause_at("discarded");
}

// The test stops the first device meanwhile.
PROGRAM(across_sub_buffers_at_once) {
  open_both();
  cl_mem whole = random_buffer(0, LARGE), halves[] = {part_of(whole, 0, LARGE / 2), part_of(whole, LARGE / 2, LARGE / 2)};
  cl_uint sum = sum_on(0, whole);
  for (int which = 0; which < 2; which++) wait_for(add_on(which, halves[which], 1, NULL));
  pause_at("ready");
  cl_event first = add_on(0, halves[0], 1000, NULL);
  wait_for(add_on(1, halves[1], 500, NULL));
  REQUIRE(status_of(first) > CL_COMPLETE);
  pause_at("the second has finished");
  wait_for(first);
  EXPECT(sum_on(1, whole), sum + 1502);
}

// The test stops the first device while the commands are enqueued, and the program while they run.
PROGRAM(across_without_the_client) {
  enum { SIZE = 64 * KIB, STEPS = 40 };
  open_both();
  cl_mem buffer = random_buffer(0, SIZE);
  cl_uint sum = sum_on(0, buffer);
  for (int which = 0; which < 2; which++) wait_for(add_on(1 - which, buffer, 1, NULL));
  pause_at("ready");
  cl_event last = NULL;
  for (int step = 0; step < STEPS; step++) last = add_on(step % 2, buffer, SIZE / 4, last);
  usleep(200000);
  pause_at("enqueued");
  wait_for(last);
  EXPECT(sum_on(0, buffer), sum + 2 + STEPS * SIZE / 4);
}

// The test ends the second server, or only its worker.
PROGRAM(across_a_loss) {
  open_both();
  cl_mem own = zeroed(MIB), theirs = zeroed(MIB), shared = random_buffer(CL_MEM_READ_ONLY, MIB);
  cl_mem dependent = zeroed(MIB), spinning = zeroed(8);
  cl_uint sum = sum_on(1, shared), word;
  EXPECT(sum_on(0, shared), sum);
  wait_for(add_on(0, own, 1, NULL));
  wait_for(add_on(1, theirs, 1, add_on(0, theirs, 1, NULL)));
  cl_uint *listed = has_svm() ? clSVMAlloc(context, 0, MIB, 0) : NULL;
  cl_kernel lister = kernel_of("kernel void k(global uint *out) { *out = 6; }", "");
  if (listed) OK(clSetKernelExecInfo(lister, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof listed, &listed));
  EXPECT(value_on(1, lister), 6);
  cl_kernel refused = adder();
  size_t three = 3, two = 2, many = MIB;
  SET(refused, 0, own);
  SET(refused, 1, 1u);
  REQUIRE(clEnqueueNDRangeKernel(queues[1], refused, 1, NULL, &three, &two, ALONE) != CL_SUCCESS);
  REQUIRE(clEnqueueNDRangeKernel(queues[1], refused, 1, NULL, &many, &many, ALONE) != CL_SUCCESS);
  cl_kernel spin = endless();
  cl_event endless_launch, waiting;
  SET(spin, 0, spinning);
  OK(launch(queues[1], spin, 1, 0, NULL, &endless_launch));
  OK(clFlush(queues[1]));
  cl_command_queue beside = MAKE(clCreateCommandQueue, context, devices[0], 0);
  OK(clEnqueueCopyBuffer(beside, own, dependent, 0, 0, 4, 1, &endless_launch, &waiting));
  OK(clFlush(beside));
  cl_event unset = MAKE(clCreateUserEvent, context), held, behind;
  OK(clEnqueueMarkerWithWaitList(queues[1], 1, &unset, &held));
  OK(clEnqueueMarkerWithWaitList(beside, 1, &held, &behind));
  pause_at("ready");

  EXPECT(clWaitForEvents(1, &behind), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT(clWaitForEvents(1, &waiting), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  REQUIRE(status_of(endless_launch) < 0);
  REQUIRE(read_word(1, own, &word) != CL_SUCCESS);
  REQUIRE(read_word(0, theirs, &word) != CL_SUCCESS);
  REQUIRE(read_word(0, dependent, &word) != CL_SUCCESS);

  wait_for(add_on(0, own, 1, NULL));
  EXPECT(first_word(own), 2);
  EXPECT(sum_on(0, shared), sum);
  word = 3;
  OK(clEnqueueFillBuffer(queue, theirs, &word, sizeof word, 0, MIB, ALONE));
  EXPECT(sum_on(0, theirs), 3 * MIB / 4);
  if (listed) OK(clEnqueueSVMMemFill(queue, listed, &word, sizeof word, MIB, ALONE));
  EXPECT(value_on(0, lister), 6);
  EXPECT(value_on(0, kernel_of("kernel void k(global uint *out) { *out = 4; }", "")), 4);
}

static void *fail_to_read(void *buffer) {
  cl_uint word;
  REQUIRE(read_word(1, buffer, &word) != CL_SUCCESS);
  return NULL;
}

// The test ends the second server while that has yet to answer two buffers' first uses.
PROGRAM(across_a_loss_at_first_use) {
  open_both();
  cl_uint words[1024] = {8}, word;
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof words, words);
  OK(read_word(1, zeroed(4), &word));
  cl_mem other = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof words, words);
  cl_mem halves[] = {part_of(other, 0, 2048), part_of(other, 2048, 2048)};
  pthread_t reader;
  pause_at("ready");
  OK(pthread_create(&reader, NULL, fail_to_read, halves[0]));
  usleep(100000);
  OK(clEnqueueWriteBuffer(queue, halves[1], CL_FALSE, 0, 2048, words, ALONE));
  fail_to_read(buffer);
  OK(pthread_join(reader, NULL));
  EXPECT(first_word(buffer), 8);
  EXPECT(first_word(halves[1]), 8);
}

// It passes a buffer to and fro for each line that it is sent.
PROGRAM(across_in_rounds) {
  open_both();
  cl_mem buffer = random_buffer(0, MIB);
  cl_uint sum = sum_on(0, buffer);
  for (long round = 0; round < parameter; round++) {
    cl_event last = NULL;
    for (int step = 0; step < 4; step++) last = add_on(step % 2, buffer, MIB / 16, last);
    wait_for(last);
    sum += MIB / 4;
    pause_at("round");
    EXPECT(sum_on(round % 2, buffer), sum);
  }
}

// Its servers first need a link after the pause.
PROGRAM(across_after_a_pause) {
  open_both();
  cl_mem buffer = random_buffer(0, MIB);
  const cl_uint sum = sum_on(0, buffer);
  sum_on(1, zeroed(4));
  pause_at("ready");
  EXPECT(sum_on(1, buffer), sum);
}

// Each context makes its own link, all at once.
PROGRAM(across_many_contexts) {
  cl_command_queue second[8];
  open_both();
  cl_mem buffers[COUNT(second)];
  for (size_t i = 0; i < COUNT(second); i++) {
    context = MAKE(clCreateContext, NULL, 2, devices, NULL, NULL);
    queue = queue_with(0);
    second[i] = MAKE(clCreateCommandQueue, context, devices[1], 0);
    first_word(buffers[i] = zeroed(MIB));
  }
  for (size_t i = 0; i < COUNT(second); i++) OK(clEnqueueMigrateMemObjects(second[i], 1, &buffers[i], 0, ALONE));
  for (size_t i = 0; i < COUNT(second); i++) OK(clFinish(second[i]));
}

// The second server has room for one of these buffers.
PROGRAM(across_a_quota) {
  open_both();
  cl_mem buffers[] = {random_buffer(0, LARGE), random_buffer(0, LARGE)};
  cl_uint sums[] = {sum_on(0, buffers[0]), sum_on(0, buffers[1])};
  EXPECT(sum_on(1, buffers[0]), sums[0]);
  EXPECT(clEnqueueMigrateMemObjects(queues[1], 1, &buffers[1], 0, ALONE), CL_MEM_OBJECT_ALLOCATION_FAILURE);
  EXPECT(sum_on(0, buffers[1]), sums[1]);
  OK(clReleaseMemObject(buffers[0]));
  EXPECT(sum_on(1, buffers[1]), sums[1]);
}

// Each device has a strip of a ring, and copies its neighbour's edges at every step.
PROGRAM(across_a_stencil) {
  enum { ROW = 256 * KIB, ROWS = 4, STEPS = 20 };
  open_both();
  cl_kernel mix = kernel_of(
      "kernel void k(global uint *to, global const uint *from, uint row) {"
      "  size_t i = get_global_id(0) + row; to[i] = from[i - row] * 3 + from[i] + from[i + row] * 5; }",
      "");
  cl_mem strips[2][2];
  for (int i = 0; i < 4; i++) strips[i / 2][i % 2] = random_buffer(0, (ROWS + 2) * ROW);
  for (int i = 0; i < 4; i++) sum_on(i % 2, strips[i / 2][i % 2]);
  SET(mix, 2, (cl_uint)ROW / 4);
  pause_at("ready");
  for (int step = 0; step < STEPS; step++) {
    cl_mem *from = strips[step % 2], *to = strips[1 - step % 2];
    size_t items = ROWS * ROW / 4;
    for (int which = 0; which < 2; which++) {
      SET(mix, 0, to[which]);
      SET(mix, 1, from[which]);
      OK(clEnqueueNDRangeKernel(queues[which], mix, 1, NULL, &items, NULL, ALONE));
    }
    for (int which = 0; which < 2; which++) OK(clFinish(queues[which]));
    for (int which = 0; which < 2; which++) {
      OK(clEnqueueCopyBuffer(queues[which], to[1 - which], to[which], ROWS * ROW, 0, ROW, ALONE));
      OK(clEnqueueCopyBuffer(queues[which], to[1 - which], to[which], ROW, (ROWS + 1) * ROW, ROW, ALONE));
      OK(clFinish(queues[which]));
    }
  }
  pause_at("exchanged");
  for (int which = 0; which < 2; which++) SAME(contents(strips[0][which]));
}
