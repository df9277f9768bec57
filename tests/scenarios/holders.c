// Maps, and buffers over the program's memory, in the orders in which the host's or the device's copy is out of date.
#include "scenario.h"

#include <sys/mman.h>

// Large enough to travel in several chunks.
enum { WORDS = 160 << 10 };
static const size_t SIZE = WORDS * sizeof(cl_uint);
static const cl_mem_flags KINDS[] = {0, CL_MEM_ALLOC_HOST_PTR, CL_MEM_USE_HOST_PTR};

static cl_mem new_buffer(cl_mem_flags kind) {
  return MAKE(clCreateBuffer, context, kind, SIZE, kind == CL_MEM_USE_HOST_PTR ? aligned_alloc(4096, SIZE) : NULL);
}

static cl_uint *map(cl_mem buffer, cl_map_flags flags) {
  return MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, flags, 0, SIZE, ALONE);
}

static void fill_through_a_map(cl_mem buffer, cl_uint value) {
  cl_uint *words = map(buffer, CL_MAP_WRITE);
  for (size_t index = 0; index < WORDS; index++) words[index] = value;
  OK(clEnqueueUnmapMemObject(queue, buffer, words, ALONE));
}

// A map of that word alone fetches nothing if the word is wrongly taken to be unchanged. The second map brings the
// whole buffer up to date.
static cl_uint mapped_word(cl_mem buffer, size_t index) {
  cl_uint *alone = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 4 * index, 4, ALONE), word = *alone;
  OK(clEnqueueUnmapMemObject(queue, buffer, alone, ALONE));
  cl_uint *words = map(buffer, CL_MAP_READ);
  EXPECT(words[index], word);
  OK(clEnqueueUnmapMemObject(queue, buffer, words, ALONE));
  return word;
}

static void add_one(cl_command_queue on, cl_mem buffer, const cl_event *after) {
  static cl_kernel add;
  add = add ? add : adder();
  SET(add, 0, buffer);
  SET(add, 1, 1);
  OK(launch(on, add, 1, after != NULL, after, NULL));
}

SCENARIO(a_map_shows_what_each_kind_of_command_has_written_since_the_last) {
  for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
    cl_mem buffer = new_buffer(KINDS[kind]), zeros = zeroed(SIZE);
    cl_buffer_region half = {SIZE / 2, SIZE / 2};
    cl_mem part = MAKE(clCreateSubBuffer, buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &half);
    for (int pass = 0; pass < 2; pass++) fill_through_a_map(buffer, 7);
    add_one(queue, part, NULL);
    EXPECT(mapped_word(buffer, WORDS / 2), 8);
    OK(clEnqueueWriteBuffer(queue, part, CL_TRUE, 8, 4, &(cl_uint){9}, ALONE));
    EXPECT(mapped_word(buffer, WORDS / 2 + 2), 9);
    OK(clEnqueueFillBuffer(queue, buffer, &(cl_uint){10}, 4, SIZE - 4, 4, ALONE));
    EXPECT(mapped_word(buffer, WORDS - 1), 10);
    const size_t origin[3] = {0}, column[3] = {4, 2, 1};
    OK(clEnqueueWriteBufferRect(queue, buffer, CL_TRUE, origin, origin, column, 4096, 0, 0, 0, (cl_uint[]){11, 12}, ALONE));
    EXPECT(mapped_word(buffer, 1024), 12);
    OK(clEnqueueCopyBuffer(queue, zeros, buffer, 0, 400, 4, ALONE));
    EXPECT(mapped_word(buffer, 100), 0);
    SAME(contents(buffer));
  }
}

SCENARIO(a_launch_that_was_held_during_a_map_is_seen_by_the_next) {
  cl_command_queue other = queue_with(0);
  for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
    cl_mem buffer = new_buffer(KINDS[kind]);
    cl_event gate = MAKE(clCreateUserEvent, context);
    fill_through_a_map(buffer, 1);
    OK(clFinish(queue));
    add_one(other, buffer, &gate);
    for (int pass = 0; pass < 2; pass++) EXPECT(mapped_word(buffer, 0), 1);
    OK(clFinish(queue));
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(clFinish(other));
    EXPECT(mapped_word(buffer, 0), 2);
  }
}

SCENARIO(a_refused_launch_does_not_hide_an_earlier_one_that_is_held) {
  cl_command_queue other = queue_with(0);
  cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR);
  cl_event gate = MAKE(clCreateUserEvent, context);
  fill_through_a_map(buffer, 1);
  OK(clFinish(queue));
  add_one(other, buffer, &gate);
  cl_kernel add = adder();
  SET(add, 0, buffer);
  SET(add, 1, 1);
  const size_t too_many = 1 << 24;
  REQUIRE(clEnqueueNDRangeKernel(other, add, 1, NULL, &too_many, &too_many, ALONE) != CL_SUCCESS);
  EXPECT(mapped_word(buffer, 0), 1);
  OK(clFinish(queue));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(other));
  EXPECT(mapped_word(buffer, 0), 2);
}

SCENARIO(a_held_unmap_takes_what_the_host_writes_after_the_first_launch_is_enqueued) {
  for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
    cl_mem buffer = new_buffer(KINDS[kind]);
    cl_event gate = MAKE(clCreateUserEvent, context);
    fill_through_a_map(buffer, 1);
    cl_uint *words = map(buffer, CL_MAP_WRITE);
    OK(clEnqueueUnmapMemObject(queue, buffer, words, 1, &gate, NULL));
    add_one(queue, buffer, NULL);
    words[0] = 5;
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    EXPECT(first_word(buffer), 6);
  }
}

SCENARIO(a_read_into_a_mapping_reaches_the_device_with_its_unmap) {
  cl_mem source = new_buffer(0);
  fill_through_a_map(source, 3);
  for (size_t kind = 0; kind < COUNT(KINDS); kind++) {
    cl_mem buffer = new_buffer(KINDS[kind]);
    cl_uint *words = map(buffer, CL_MAP_WRITE_INVALIDATE_REGION);
    OK(clEnqueueReadBuffer(queue, source, CL_FALSE, 0, SIZE, words, ALONE));
    OK(clEnqueueUnmapMemObject(queue, buffer, words, ALONE));
    add_one(queue, buffer, NULL);
    EXPECT(first_word(buffer), 4);
  }
}

SCENARIO(zeros_that_are_written_to_a_new_buffer_through_a_map_reach_the_device) {
  for (int pass = 0; pass < 4; pass++) {
    // The driver may give the new buffer the memory of the last one, with its bytes.
    cl_mem buffer = new_buffer(0);
    fill_through_a_map(buffer, 0);
    SAME(contents(buffer));
    fill_through_a_map(buffer, 9);
    OK(clFinish(queue));
    OK(clReleaseMemObject(buffer));
  }
}

SCENARIO(a_blocking_write_of_rows_needs_no_memory_between_them) {
  const size_t row = 64 * KIB, pitch = 2 * row, origin[3] = {0}, region[3] = {row, 3, 1};
  char *rows = mmap(NULL, 3 * pitch, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(rows != MAP_FAILED && mprotect(rows + row, row, PROT_NONE) == 0);
  cl_mem buffer = zeroed(3 * row);
  for (int pass = 1; pass <= 20; pass++) {
    for (size_t index = 0; index < 3; index++) memset(rows + index * pitch, pass, row);
    OK(clEnqueueWriteBufferRect(queue, buffer, CL_TRUE, origin, origin, region, 0, 0, pitch, 0, rows, ALONE));
    SAME(contents(buffer));
  }
}

// Drivers differ in what follows a failed event, so this is not compared with them.
PROGRAM(an_unmap_that_failed_is_made_again) {
  cl_mem buffer = new_buffer(CL_MEM_ALLOC_HOST_PTR);
  cl_event failed = MAKE(clCreateUserEvent, context), unmap;
  OK(clEnqueueFillBuffer(queue, buffer, &(cl_uint){0}, 4, 0, SIZE, ALONE));
  cl_uint *words = map(buffer, CL_MAP_WRITE);
  words[0] = 7;
  OK(clSetUserEventStatus(failed, -1));
  OK(clEnqueueUnmapMemObject(queue, buffer, words, 1, &failed, &unmap));
  REQUIRE(clWaitForEvents(1, &unmap) != CL_SUCCESS);
  queue = queue_with(0);
  words = map(buffer, CL_MAP_WRITE);
  words[0] = 7;
  OK(clEnqueueUnmapMemObject(queue, buffer, words, ALONE));
  EXPECT(first_word(buffer), 7);
}

// Each of `parameter` passes maps a table for reading, between launches that can only read it.
PROGRAM(maps_of_a_table_that_kernels_only_read) {
  cl_mem table = MAKE(clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, SIZE, random_bytes(SIZE));
  cl_mem found = zeroed(4);
  cl_kernel look = kernel_of("kernel void k(global const uint *table, global uint *found) { *found = *table; }", "");
  SET(look, 0, table);
  SET(look, 1, found);
  for (long pass = -2; pass < parameter; pass++) {
    OK(launch(queue, look, 1, ALONE));
    const cl_uint word = mapped_word(table, 0);
    EXPECT(first_word(found), word);
  }
}

// Writes 96 MiB in blocking writes of 8 MiB from one array, and says when each has returned.
PROGRAM(blocking_writes_of_one_array) {
  enum { WRITES = 12 };
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, WRITES * 8 * MIB, NULL);
  unsigned char *bytes = malloc(8 * MIB), last;
  pause_at("warm");
  for (int index = 0; index < WRITES; index++) {
    OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, index * 8 * MIB, 8 * MIB, memset(bytes, index, 8 * MIB), ALONE));
    if (index == 7) pause_at("64 MiB have returned");
    if (index == 8) puts("more has returned");
  }
  for (int index = 0; index < WRITES; index++) {
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, (index + 1) * 8 * MIB - 1, 1, &last, ALONE));
    EXPECT(last, index);
  }
}
