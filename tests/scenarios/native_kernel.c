// Native kernels, which are functions of the program.
#include "scenario.h"

static bool has_native_kernels(void) { return ability(CL_DEVICE_EXECUTION_CAPABILITIES) & CL_EXEC_NATIVE_KERNEL; }

// The library puts the address of a buffer's bytes in the place of its handle.
typedef union {
  cl_mem buffer;
  cl_uint *words;
} Operand;

typedef struct {
  size_t count;
  Operand from, to;
} Sum;

static atomic_int runs;

static void add(void *given) {
  const Sum *sum = given;
  for (size_t i = 0; i < sum->count; i++) sum->to.words[i] = 3 * sum->to.words[i] + sum->from.words[i];
  runs++;
}

static cl_int enqueue_sum(cl_command_queue on, cl_mem from, cl_mem to, size_t count, cl_uint waits, const cl_event *list,
                          cl_event *event) {
  Sum sum = {count, {from}, {to}};
  const cl_int code = clEnqueueNativeKernel(on, add, &sum, sizeof sum, 2, (cl_mem[]){from, to},
                                            (const void *[]){&sum.from, &sum.to}, waits, list, event);
  explicit_bzero(&sum, sizeof sum);
  return code;
}

static cl_mem filled(cl_mem_flags flags, size_t size) {
  return MAKE(clCreateBuffer, context, flags | CL_MEM_COPY_HOST_PTR, size, random_bytes(size));
}

SCENARIO_IF(has_native_kernels, a_native_kernel_takes_its_place_among_other_commands) {
  cl_kernel kernel = adder();
  cl_command_queue timed = queue_with(CL_QUEUE_PROFILING_ENABLE);
  for (size_t size = 64; size <= 4 * MIB; size *= 256) {
    cl_mem from = filled(CL_MEM_READ_ONLY, size), to = filled(CL_MEM_HOST_READ_ONLY, size);
    cl_event gate = MAKE(clCreateUserEvent, context), done;
    const int before = runs;
    SET(kernel, 0, to);
    SET(kernel, 1, 7);
    OK(launch(timed, kernel, size / 4, ALONE));
    OK(enqueue_sum(timed, from, to, size / 8, 1, &gate, &done));
    OK(launch(timed, kernel, size / 4, ALONE));
    OK(enqueue_sum(timed, from, to, size / 4, ALONE));
    OK(clFlush(timed));
    usleep(20000);
    EXPECT(runs, before);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(clFinish(timed));
    EXPECT(runs, before + 2);
    EXPECT(INFO(clGetEventInfo, done, CL_EVENT_COMMAND_TYPE), CL_COMMAND_NATIVE_KERNEL);
    REQUIRE(INFO(clGetEventProfilingInfo, done, CL_PROFILING_COMMAND_START) <=
            INFO(clGetEventProfilingInfo, done, CL_PROFILING_COMMAND_END));
    SAME(contents(to));
  }
}

// PoCL crashes on a sub-buffer, and on a buffer that is listed twice.
SCENARIO_IF(has_native_kernels, a_native_kernel_sees_a_sub_buffer_within_its_parent) {
  if (!remote) return;
  cl_uint words[2 * KIB] = {[0] = 1, [KIB] = 5};
  cl_mem whole = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizeof words, words);
  cl_mem half = MAKE(clCreateSubBuffer, whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){4 * KIB, 4 * KIB});
  OK(enqueue_sum(queue, half, whole, KIB, ALONE));
  OK(enqueue_sum(queue, whole, half, KIB, ALONE));
  OK(enqueue_sum(queue, half, half, 1, ALONE));
  OK(clEnqueueReadBuffer(queue, whole, CL_TRUE, 0, sizeof words, words, ALONE));
  EXPECT(words[0], 8);
  EXPECT(words[KIB], 92);
}

static void count_up(void *given) { ++*((Operand *)given)->words; }

enum { ROUNDS = 100 };

// The two threads spin here, so that their calls overlap.
static void meet(int round) {
  for (runs++; runs < 2 * (round + 1);) {}
}

static void *count_natively(void *counter) {
  for (int i = 0; i < ROUNDS; i++) {
    Operand operand = {counter};
    meet(i);
    OK(clEnqueueNativeKernel(queue, count_up, &operand, sizeof operand, 1, &operand.buffer, (const void *[]){&operand}, ALONE));
  }
  return NULL;
}

SCENARIO_IF(has_native_kernels, a_native_kernel_loses_nothing_that_another_thread_enqueues) {
  cl_mem counter = zeroed(8);
  // A launch that ran beside the function would store a stale sum.
  cl_kernel kernel = kernel_of(
      "kernel void k(global volatile uint *v) { uint old = v[0]; for (int i = 0; i < 299999; i++) v[1]++; v[0] = old + 1; }", "");
  cl_uint launches = 1;
  pthread_t other;
  SET(kernel, 0, counter);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clFinish(queue));
  OK(pthread_create(&other, NULL, count_natively, counter));
  for (int i = 0; i < ROUNDS; i++) {
    meet(i);
    for (int j = 0; j < 4; j++, launches++) OK(launch(queue, kernel, 1, ALONE));
  }
  OK(pthread_join(other, NULL));
  EXPECT(first_word(counter), launches + ROUNDS);
}

static void count_null(void *given) { runs += !given || !((Operand *)given)->words; }

SCENARIO(a_native_kernel_is_checked_and_may_be_cancelled) {
  Operand operand = {zeroed(4)};
  cl_mem *one = &operand.buffer;
  const void *place[] = {&operand};
  if (!has_native_kernels()) {
    SPECIFIED(clEnqueueNativeKernel(queue, count_null, NULL, 0, 0, NULL, NULL, ALONE), CL_INVALID_OPERATION);
    return;
  }
  if (!remote) return;
  EXPECT(clEnqueueNativeKernel(queue, NULL, NULL, 0, 0, NULL, NULL, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, NULL, 8, 0, NULL, NULL, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, NULL, 0, 1, one, place, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 0, 0, NULL, NULL, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 8, 1, NULL, place, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 8, 1, one, NULL, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 8, 0, one, place, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 7, 1, one, place, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 8, 1, (cl_mem *)&context, place, ALONE), CL_INVALID_MEM_OBJECT);
  EXPECT(clEnqueueNativeKernel(queue, count_up, &operand, 8, 1, one, place, 1, NULL, NULL), CL_INVALID_EVENT_WAIT_LIST);
  OK(clEnqueueNativeKernel(queue, count_null, NULL, 0, 0, NULL, NULL, ALONE));
  OK(clEnqueueNativeKernel(queue, count_null, &operand, 8, 1, &(cl_mem){NULL}, place, ALONE));
  OK(clFinish(queue));
  EXPECT(runs, 2);

  cl_event gate = MAKE(clCreateUserEvent, context), cancelled;
  OK(enqueue_sum(queue_with(0), *one, *one, 1, 1, &gate, &cancelled));
  OK(clSetUserEventStatus(gate, -1));
  EXPECT(clWaitForEvents(1, &cancelled), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT(runs, 2);
}

typedef struct {
  Operand all;
  cl_uint index;
} Element;

static void set_element(void *given) {
  const Element *element = given;
  element->all.words[element->index] = element->index + 1;
}

// Native kernels set the odd words, and the device's commands the even ones. They are more than the library lets wait.
SCENARIO_IF(has_native_kernels, unordered_native_kernels_keep_their_neighbours_words) {
  enum { WORDS = 600 };
  cl_command_queue any_order = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_mem all = zeroed(4 * WORDS);
  OK(clFinish(queue));
  for (cl_uint i = 0; i < WORDS; i += 2) {
    Element element = {{all}, i + 1};
    OK(clEnqueueNativeKernel(any_order, set_element, &element, sizeof element, 1, &all, (const void *[]){&element}, ALONE));
    OK(clEnqueueFillBuffer(any_order, all, &(cl_uint){i + 1}, 4, 4 * i, 4, ALONE));
  }
  OK(clFinish(any_order));
  cl_uint words[WORDS];
  OK(clEnqueueReadBuffer(queue, all, CL_TRUE, 0, sizeof words, words, ALONE));
  for (cl_uint i = 0; i < WORDS; i++) EXPECT(words[i], i + 1);
}

static void take_long(void *given) {
  usleep(given ? 1500000 : 0);
  runs++;
}

SCENARIO_IF(has_native_kernels, native_kernels_run_after_the_last_release) {
  OK(clEnqueueNativeKernel(queue, take_long, &(int){0}, sizeof(int), 0, NULL, NULL, ALONE));
  OK(clEnqueueNativeKernel(queue, take_long, NULL, 0, 0, NULL, NULL, ALONE));
  OK(clReleaseCommandQueue(queue));
  OK(clReleaseContext(context));
  await_count(&runs, 2);
  exit(0);
}

// The function stores through the buffer's address and through a pointer of its own to the same memory.
static void store_both_ways(void *given) {
  const Sum *sum = given;
  sum->to.words[0] += sum->to.words[2];
  if (sum->from.words) sum->from.words[1] = 7;
}

static bool has_native_kernels_and_svm(void) { return has_native_kernels() && has_svm(); }

SCENARIO_IF(has_native_kernels_and_svm, a_native_kernel_changes_the_svm_behind_its_buffer) {
  const int kinds = ability(CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER ? 2 : 1;
  for (int is_fine = 0; is_fine < kinds; is_fine++) {
    cl_uint *words = clSVMAlloc(context, CL_MEM_READ_WRITE | (is_fine ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0), 4 * KIB, 0);
    cl_mem over = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4 * KIB, words);
    Sum sum = {0, {.words = is_fine ? words : NULL}, {over}};
    OK(clEnqueueSVMMemFill(queue, words, &(cl_uint){5}, 4, 4 * KIB, ALONE));
    OK(clEnqueueNativeKernel(queue, store_both_ways, &sum, sizeof sum, 1, &over, (const void *[]){&sum.to}, ALONE));
    EXPECT(first_word(over), 10);
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, words, 4 * KIB, ALONE));
    EXPECT(words[0], 10);
    EXPECT(words[1], is_fine ? 7 : 5);
  }
}

static void await_leave(void *given) {
  (void)given;
  runs++;
  await_count(&runs, 2);
}

SCENARIO_IF(has_native_kernels, a_native_kernel_is_seen_to_run) {
  if (!remote) return;
  cl_event running;
  OK(clEnqueueNativeKernel(queue, await_leave, NULL, 0, 0, NULL, NULL, 0, NULL, &running));
  OK(clFlush(queue));
  await_count(&runs, 1);
  EXPECT(status_of(running), CL_RUNNING);
  runs++;
  OK(clFinish(queue));
}
