// Writes that return early, and how long objects and the program's memory must last.
#include <sys/mman.h>

#include "scenario.h"

static void *pages(size_t size) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(start != MAP_FAILED);
  return start;
}

static cl_event user_event(void) { return MAKE(clCreateUserEvent, context); }

static cl_mem part_of(cl_mem parent, size_t origin, size_t size) {
  return MAKE(clCreateSubBuffer, parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){origin, size});
}

// Has a held launch read the last word that `write` stores, 300 times over.
static void check_held_launches(cl_kernel kernel, void (*write)(size_t word, const cl_uint *value)) {
  cl_command_queue other = queue_with(0);
  cl_mem out = zeroed(4);
  SET(kernel, 0, out);
  for (cl_uint round = 1, got; round <= 300; round++) {
    cl_event held = user_event();
    OK(launch(other, kernel, 1, 1, &held, NULL));
    OK(clFlush(other));
    for (size_t word = 0; word < 4; word++) write(word, &round);
    OK(clSetUserEventStatus(held, CL_COMPLETE));
    OK(clEnqueueReadBuffer(other, out, CL_TRUE, 0, sizeof got, &got, ALONE));
    EXPECT(got, round);
    OK(clReleaseEvent(held));
  }
}

static const char *const COPY_WORD = "kernel void k(global uint *out, global uint *in) { *out = in[3]; }";
static cl_mem written;
static cl_uint *shared;

// Intel's runtime returns from a blocking write before it is complete, so its event is waited for too.
static void write_buffer(size_t word, const cl_uint *value) {
  cl_event write;
  OK(clEnqueueWriteBuffer(queue, written, CL_TRUE, 4 * word, 4, value, 0, NULL, &write));
  OK(clWaitForEvents(1, &write));
  OK(clReleaseEvent(write));
}

static void write_svm(size_t word, const cl_uint *value) {
  cl_event copy;
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared + word, value, 4, 0, NULL, &copy));
  OK(clWaitForEvents(1, &copy));
  OK(clReleaseEvent(copy));
}

SCENARIO(a_held_launch_sees_a_blocking_write_made_before_it_is_let_go) {
  cl_kernel kernel = kernel_of(COPY_WORD, "");
  SET(kernel, 1, written = zeroed(16));
  check_held_launches(kernel, write_buffer);
  written = part_of(written, 0, 16);
  check_held_launches(kernel, write_buffer);
}

SCENARIO_IF(has_svm, a_held_launch_sees_a_blocking_copy_to_svm) {
  cl_kernel kernel = kernel_of(COPY_WORD, "");
  REQUIRE(shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 16, 0));
  OK(clSetKernelArgSVMPointer(kernel, 1, shared));
  check_held_launches(kernel, write_svm);
}

// Maps a buffer over new pages, fills it with `value`, unmaps it after `held`, releases it and frees the pages.
static void fill_and_free(cl_mem *copy, size_t size, int value, cl_event held) {
  void *host = pages(size);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, size, host);
  void *mapped = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, size, ALONE);
  OK(clEnqueueUnmapMemObject(queue, buffer, memset(mapped, value, size), !!held, held ? &held : NULL, NULL));
  if (copy) OK(clEnqueueCopyBuffer(queue, buffer, *copy, size - 4, 0, 4, ALONE));
  OK(clReleaseMemObject(buffer));
  // A command that reads the buffer needs its memory.
  if (copy) OK(clFinish(queue));
  OK(munmap(host, size));
}

SCENARIO(host_memory_may_be_freed_once_its_buffer_is_unmapped_and_released) {
  cl_mem copy = zeroed(4);
  for (int round = 1; round <= 20; round++) {
    fill_and_free(NULL, 4 * MIB, round, NULL);
    fill_and_free(&copy, MIB, round, NULL);
    EXPECT(first_word(copy), 0x01010101 * round);
  }
}

SCENARIO(a_held_unmap_outlives_its_host_memory) {
  cl_event held = user_event();
  fill_and_free(NULL, MIB, 1, held);
  OK(clSetUserEventStatus(held, CL_COMPLETE));
  OK(clFinish(queue));
}

SCENARIO(reading_stores_nothing_in_a_table_that_has_not_changed) {
  // NVIDIA's driver does store there.
  if (!remote) return;
  for (size_t size = 8 * KIB; size <= MIB; size *= 128) {
    unsigned char *table = memcpy(pages(size), random_bytes(size), size);
    uint32_t expected = digest(table, size);
    OK(mprotect(table, size, PROT_READ));
    cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, size, table);
    void *mapped = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 0, size, ALONE);
    EXPECT(digest(mapped, size), expected);
    OK(clEnqueueUnmapMemObject(queue, buffer, mapped, ALONE));
    // Once a command has used the buffer, a map fetches its bytes.
    OK(clEnqueueCopyBuffer(queue, buffer, zeroed(4), 0, 0, 4, ALONE));
    mapped = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 0, size, ALONE);
    EXPECT(digest(mapped, size), expected);
    OK(clEnqueueUnmapMemObject(queue, buffer, mapped, ALONE));
    OK(clFinish(queue));
  }
}

// This needs no command to run, so it also passes on a simulated device, where a transfer would bring zeros.
SCENARIO(a_read_map_of_unused_host_memory_needs_no_transfer) {
  unsigned char *table = memcpy(pages(MIB), random_bytes(MIB), MIB);
  const uint32_t expected = digest(table, MIB);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_USE_HOST_PTR, MIB, table);
  for (int round = 0; round < 2; round++) {
    void *mapped = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 0, MIB, ALONE);
    EXPECT(digest(mapped, MIB), expected);
    OK(clEnqueueUnmapMemObject(queue, buffer, mapped, ALONE));
    OK(clFinish(queue));
  }
}

SCENARIO(a_read_map_of_host_memory_sees_writes_through_a_part_and_while_it_is_held) {
  cl_mem whole = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4 * KIB, pages(4 * KIB));
  OK(clEnqueueFillBuffer(queue, part_of(whole, 0, 4), "\7", 1, 0, 4, ALONE));
  OK(clFinish(queue));
  EXPECT(*(char *)MAKE(clEnqueueMapBuffer, queue, whole, CL_TRUE, CL_MAP_READ, 0, 4, ALONE), 7);

  cl_mem late = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4 * KIB, pages(4 * KIB));
  cl_command_queue other = queue_with(0);
  cl_event held = user_event();
  const char *mapped = MAKE(clEnqueueMapBuffer, queue, late, CL_FALSE, CL_MAP_READ, 0, 4, 1, &held, NULL);
  OK(clEnqueueFillBuffer(other, late, "\5", 1, 0, 4, ALONE));
  OK(clFinish(other));
  OK(clSetUserEventStatus(held, CL_COMPLETE));
  OK(clFinish(queue));
  EXPECT(*mapped, 5);
}

static atomic_int destroyed;

static void note_memory(cl_mem memory, void *data) { (void)memory, (void)data, destroyed++; }

static void note_context(cl_context gone, void *data) { (void)gone, (void)data, destroyed++; }

static void destroyed_only_after(cl_event held) {
  usleep(200000);
  EXPECT(destroyed, 0);
  OK(clSetUserEventStatus(held, CL_COMPLETE));
  await_count(&destroyed, 1);
  destroyed = 0;
}

SCENARIO(a_late_destructor_callback_follows_the_objects_last_command) {
  for (int through_part = 0; through_part < 2; through_part++) {
    cl_mem buffer = zeroed(4 * KIB), used = through_part ? part_of(buffer, 0, 4) : buffer;
    cl_event held = user_event();
    OK(clEnqueueFillBuffer(queue, used, "", 1, 0, 4, 1, &held, NULL));
    OK(clFlush(queue));
    if (through_part) OK(clReleaseMemObject(used));
    OK(clSetMemObjectDestructorCallback(buffer, note_memory, NULL));
    OK(clReleaseMemObject(buffer));
    destroyed_only_after(held);
  }
}

static atomic_int endings;

static void count_event(cl_event event, cl_int status, void *place) {
  (void)event, (void)status, *(atomic_int *)place = ++endings;
}

static void count_destruction(cl_mem buffer, void *place) { (void)buffer, *(atomic_int *)place = ++endings; }

// The order of the two callbacks shows whether a destructor's could find the last command unfinished.
SCENARIO(a_destructor_callback_comes_after_the_end_of_the_last_command) {
  static atomic_int ended, destroyed;
  cl_mem buffer = zeroed(4);
  cl_event gate = MAKE(clCreateUserEvent, context), last;
  OK(clSetMemObjectDestructorCallback(buffer, count_destruction, &destroyed));
  OK(clEnqueueFillBuffer(queue, buffer, "a", 1, 0, 4, 1, &gate, &last));
  OK(clSetEventCallback(last, CL_COMPLETE, count_event, &ended));
  OK(clReleaseMemObject(buffer));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(queue));
  if (remote) await_count(&endings, 2);
  SPECIFIED(ended, 1);
  SPECIFIED(destroyed, 2);
}

static void dawdle(cl_event event, cl_int status, void *data) { (void)event, (void)status, (void)data, usleep(200000); }

static void count_context(cl_context gone, void *place) { (void)gone, *(atomic_int *)place = ++endings; }

// The event's slow callback holds up the sub-buffer's, which the releases of its owners must not overtake.
SCENARIO(a_destructor_callback_comes_before_those_of_the_parent_and_the_context) {
  static atomic_int of_part, of_parent, of_context;
  if (!remote) return;
  cl_context own = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  cl_command_queue own_queue = MAKE(clCreateCommandQueue, own, device, 0);
  cl_mem parent = MAKE(clCreateBuffer, own, 0, 4 * KIB, NULL), part = part_of(parent, 0, 4);
  cl_event gate = MAKE(clCreateUserEvent, own);
  OK(clSetMemObjectDestructorCallback(part, count_destruction, &of_part));
  OK(clEnqueueFillBuffer(own_queue, part, "a", 1, 0, 4, 1, &gate, NULL));
  OK(clReleaseMemObject(part));
  OK(clSetEventCallback(gate, CL_COMPLETE, dawdle, NULL));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(own_queue));
  OK(clSetMemObjectDestructorCallback(parent, count_destruction, &of_parent));
  OK(clSetContextDestructorCallback(own, count_context, &of_context));
  OK(clReleaseMemObject(parent) || clReleaseEvent(gate) || clReleaseCommandQueue(own_queue) || clReleaseContext(own));
  await_count(&endings, 3);
  REQUIRE(of_part == 1 && of_parent == 2 && of_context == 3);
}

SCENARIO(a_late_destructor_callback_does_not_wait_for_later_commands) {
  cl_mem first = zeroed(4), second = zeroed(4);
  cl_event held = user_event();
  OK(clEnqueueFillBuffer(queue, first, "", 1, 0, 4, ALONE));
  OK(clFlush(queue));
  OK(clEnqueueFillBuffer(queue, second, "", 1, 0, 4, 1, &held, NULL));
  OK(clSetMemObjectDestructorCallback(first, note_memory, NULL));
  OK(clReleaseMemObject(first));
  if (remote) await_count(&destroyed, 1);
  OK(clSetUserEventStatus(held, CL_COMPLETE));
  OK(clFinish(queue));
}

// Keeps the device busy for a while with commands that have no events, and then reads into `result`.
// Rusticl on llvmpipe ends any loop after 65,535 turns.
static cl_mem enqueue_long_work(cl_uint *result) {
  cl_kernel kernel =
      kernel_of("kernel void k(global volatile uint *v) { for (int i = 0; i < 60000; i++) v[0]++; }", "");
  cl_mem buffer = zeroed(4), scratch = zeroed(4);
  SET(kernel, 0, buffer);
  for (int i = 0; i < 50; i++) OK(launch(queue, kernel, 1, ALONE));
  OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 4, result, ALONE));
  OK(clEnqueueCopyBuffer(queue, buffer, scratch, 0, 0, 4, ALONE));
  OK(clReleaseProgram((cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM)));
  OK(clReleaseKernel(kernel));
  OK(clReleaseMemObject(buffer));
  return scratch;
}

SCENARIO(a_late_destructor_callback_follows_commands_that_have_no_events) {
  static cl_uint result;
  if (!remote) return;
  cl_mem last_used = enqueue_long_work(&result);
  OK(clSetMemObjectDestructorCallback(last_used, note_memory, NULL));
  OK(clReleaseMemObject(last_used));
  await_count(&destroyed, 1);
  EXPECT(result, 50 * 60000);
}

SCENARIO(a_context_outlives_the_commands_of_its_released_queues) {
  static cl_uint result;
  if (!remote) return;
  OK(clReleaseMemObject(enqueue_long_work(&result)));
  OK(clReleaseCommandQueue(queue));
  OK(clSetContextDestructorCallback(context, note_context, NULL));
  OK(clReleaseContext(context));
  await_count(&destroyed, 1);
  EXPECT(result, 50 * 60000);
}

SCENARIO(a_mapping_lasts_until_the_commands_ahead_of_its_unmap_have_used_it) {
  for (size_t size = 8 * KIB; size <= MIB; size *= 128) {
    unsigned char *bytes = random_bytes(size);
    cl_mem from = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, bytes), to = zeroed(size);
    void *mapped = MAKE(clEnqueueMapBuffer, queue, from, CL_TRUE, CL_MAP_READ, 0, size, ALONE);
    cl_event held = user_event();
    OK(clEnqueueWriteBuffer(queue, to, CL_FALSE, 0, size, mapped, 1, &held, NULL));
    OK(clEnqueueUnmapMemObject(queue, from, mapped, ALONE));
    OK(clSetUserEventStatus(held, CL_COMPLETE));
    EXPECT(contents(to), digest(bytes, size));
    free(bytes);
  }
}

SCENARIO_IF(has_svm, a_held_copy_of_svm_runs_before_a_map_that_is_held_for_longer) {
  cl_uint *svm = clSVMAlloc(context, CL_MEM_READ_WRITE, 256, 0), seven = 7, got = 0;
  cl_command_queue mapping = queue_with(0), copying = queue_with(0);
  cl_event map_gate = user_event(), copy_gate = user_event();
  OK(clEnqueueSVMMap(mapping, CL_FALSE, CL_MAP_WRITE, svm, 256, 1, &map_gate, NULL));
  OK(clEnqueueSVMMemcpy(copying, CL_FALSE, &got, svm, sizeof got, 1, &copy_gate, NULL));
  OK(clEnqueueSVMMemFill(queue, svm, &seven, sizeof seven, 256, ALONE));
  OK(clFinish(queue));
  OK(clSetUserEventStatus(copy_gate, CL_COMPLETE));
  OK(clFinish(copying));
  EXPECT(got, 7);
  OK(clSetUserEventStatus(map_gate, CL_COMPLETE));
  OK(clFinish(mapping));
}

// Under QEMU, a client enqueues more slowly than the short kernel runs.
#ifdef __aarch64__
#define LOOPS "999999"
#else
#define LOOPS "9999"
#endif

// Writes `round` while a copy of it waits behind some launches. Returns whether they outlasted the write.
static bool write_beside_a_kernel(cl_uint round, int launches) {
  static cl_kernel kernel;
  static cl_command_queue other;
  static cl_mem from, to;
  if (!kernel) {
    kernel = kernel_of("kernel void k(global volatile uint *v) { for (int i = 0; i < " LOOPS "; i++) v[0]++; }", "");
    other = queue_with(0), from = zeroed(4), to = zeroed(4);
    SET(kernel, 0, zeroed(4));
  }
  cl_event ahead;
  while (--launches) OK(launch(other, kernel, 1, ALONE));
  OK(launch(other, kernel, 1, 0, NULL, &ahead));
  OK(clEnqueueCopyBuffer(other, from, to, 0, 0, 4, ALONE));
  OK(clFlush(other));
  usleep(round % 30);
  OK(clEnqueueWriteBuffer(queue, from, CL_TRUE, 0, 4, &round, ALONE));
  bool was_still_ahead = status_of(ahead) != CL_COMPLETE;
  OK(clFinish(other));
  REQUIRE(!was_still_ahead || first_word(to) == round);
  OK(clFinish(queue));
  return was_still_ahead;
}

// The kernel is so short that it races with the write.
SCENARIO(a_command_behind_an_unfinished_kernel_sees_a_blocking_write) {
  for (cl_uint round = 1; remote && round <= 300; round++) write_beside_a_kernel(round, 1);
}

// The work grows until it has outlasted a write. It grows by launches, since Rusticl cuts a long loop short.
SCENARIO(a_command_behind_a_long_kernel_sees_a_blocking_write) {
  for (cl_uint round = 1; remote && !write_beside_a_kernel(round, 1 << round); round++) REQUIRE(round < 16);
}
