// Buffers, sub-buffers, maps and pipes.
#include "scenario.h"

#define XYZ(...) ((size_t[3]){__VA_ARGS__})

static cl_mem part_of(cl_mem parent, cl_mem_flags flags, size_t origin, size_t size) {
  return MAKE(clCreateSubBuffer, parent, flags, CL_BUFFER_CREATE_TYPE_REGION,
              (&(cl_buffer_region){origin, size}));
}

static cl_int part_code(cl_mem parent, cl_mem_flags flags, size_t origin, size_t size) {
  return CODE(clCreateSubBuffer, parent, flags, CL_BUFFER_CREATE_TYPE_REGION,
              (&(cl_buffer_region){origin, size}));
}

SCENARIO(transfers_of_every_size_arrive_whole) {
  // Around the sizes of an inline transfer, of a chunk, and of all the credit.
  const size_t sizes[] = {1, 64 * KIB, 64 * KIB + 1, 256 * KIB, 256 * KIB + 1, 3 * MIB - 7, 70 * MIB + 3};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    unsigned char *sent = random_bytes(sizes[i] + 5), *got = calloc(1, sizes[i]);
    cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizes[i] + 5, sent);
    EXPECT(contents(buffer), digest(sent, sizes[i] + 5));
    OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 5, sizes[i], sent, ALONE));
    OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 5, sizes[i], got, ALONE));
    OK(clReleaseMemObject(buffer));
    OK(clFinish(queue));
    REQUIRE(got && !memcmp(sent, got, sizes[i]));
    free(sent);
    free(got);
  }
}

SCENARIO(wrong_buffers_and_ranges_are_refused) {
  char host[64] = {0};
  cl_mem buffer = zeroed(64);
  EXPECT(CODE(clCreateBuffer, context, 0, 0, NULL), CL_INVALID_BUFFER_SIZE);
  SPECIFIED(CODE(clCreateBuffer, context, 0, SIZE_MAX, NULL), CL_INVALID_BUFFER_SIZE);
  EXPECT(CODE(clCreateBuffer, context, CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY, 4, NULL), CL_INVALID_VALUE);
  SPECIFIED(CODE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR, 4, host),
            CL_INVALID_VALUE);
  EXPECT(CODE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4, NULL), CL_INVALID_HOST_PTR);
  SPECIFIED(CODE(clCreateBuffer, context, 0, 4, host), CL_INVALID_HOST_PTR);
  SPECIFIED(CODE(clCreateBufferWithProperties, context, ((cl_mem_properties[]){0x7777, 1, 0}), 0, 4, NULL),
            CL_INVALID_PROPERTY);
  EXPECT(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 1, 64, host, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 4, NULL, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, SIZE_MAX, 2, host, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueCopyBuffer(queue, buffer, buffer, 8, 0, SIZE_MAX - 4, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 8, 9, ALONE), CL_MEM_COPY_OVERLAP);
  EXPECT(clEnqueueCopyBuffer(queue, buffer, buffer, 0, 8, 8, ALONE), CL_SUCCESS);
  SPECIFIED(clEnqueueFillBuffer(queue, buffer, host, 3, 0, 6, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueFillBuffer(queue, buffer, host, 4, 2, 8, ALONE), CL_INVALID_VALUE);
  EXPECT(CODE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 60, 8, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueUnmapMemObject(queue, buffer, host, ALONE), CL_INVALID_VALUE);
  EXPECT(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, host, 1, NULL, NULL), CL_INVALID_EVENT_WAIT_LIST);
  OK(clFinish(queue));
}

SCENARIO(objects_of_another_context_are_refused) {
  cl_context other = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  cl_event theirs = MAKE(clCreateUserEvent, other), both[] = {MAKE(clCreateUserEvent, context), theirs};
  cl_uint word = 0;
  SPECIFIED(clEnqueueReadBuffer(queue, zeroed(4), CL_TRUE, 0, 4, &word, 1, &theirs, NULL),
            CL_INVALID_CONTEXT);
  SPECIFIED(clWaitForEvents(2, both), CL_INVALID_CONTEXT);
  EXPECT(clEnqueueReadBuffer(queue, MAKE(clCreateBuffer, other, 0, 4, NULL), CL_TRUE, 0, 4, &word, ALONE),
         CL_INVALID_CONTEXT);
}

SCENARIO(rectangles_are_read_written_and_copied) {
  // Inline, many rows to a chunk, several chunks to a slice, and several chunks to a row.
  const size_t regions[][3] = {{5, 3, 2}, {300, 200, 9}, {3000, 200, 2}, {300000, 2, 2}};
  for (size_t i = 0; i < COUNT(regions); i++) {
    const size_t *region = regions[i], row = region[0] + 7, slice = row * (region[1] + 2),
                 size = slice * (region[2] + 1);
    unsigned char *host = random_bytes(size);
    cl_mem buffer = zeroed(size), copy = zeroed(size);
    OK(clEnqueueWriteBufferRect(queue, buffer, CL_FALSE, XYZ(3, 1, 1), XYZ(1, 0, 0), region, row, slice,
                                row - 2, 0, host, ALONE));
    OK(clEnqueueCopyBufferRect(queue, buffer, copy, XYZ(3, 1, 1), XYZ(0, 0, 0), region, row, slice, row - 1,
                               0, ALONE));
    OK(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, XYZ(2, 1, 0), XYZ(4, 2, 1), region, row, slice, row,
                               slice, host, ALONE));
    SAME(digest(host, size));
    SAME(contents(buffer));
    SAME(contents(copy));
    free(host);
  }
}

SCENARIO(rectangles_overlap_only_where_they_share_a_byte) {
  cl_mem buffer = zeroed(4096);
  char host[64];
#define COPY(to, ...) \
  clEnqueueCopyBufferRect(queue, buffer, buffer, XYZ(0, 0, 0), to, XYZ(__VA_ARGS__), 16, 128, 16, 128, ALONE)
  EXPECT(COPY(XYZ(8, 0, 0), 8, 4, 3), CL_SUCCESS);
  EXPECT(COPY(XYZ(0, 4, 0), 16, 4, 3), CL_SUCCESS);
  SPECIFIED(COPY(XYZ(7, 3, 2), 8, 4, 3), CL_MEM_COPY_OVERLAP);
  SPECIFIED(COPY(XYZ(0, 0, 31), 8, 4, 2), CL_INVALID_VALUE);
  SPECIFIED(COPY(XYZ(0, 0, SIZE_MAX / 128 + 1), 8, 1, 1), CL_INVALID_VALUE);
  SPECIFIED(COPY(XYZ(0, 0, 8), 8, 0, 1), CL_INVALID_VALUE);
  SPECIFIED(
      clEnqueueReadBufferRect(queue, buffer, CL_TRUE, XYZ(0), XYZ(0), XYZ(8, 2, 1), 4, 0, 0, 0, host, ALONE),
      CL_INVALID_VALUE);
  SPECIFIED(
      clEnqueueReadBufferRect(queue, buffer, CL_TRUE, XYZ(0), XYZ(0), XYZ(8, 2, 2), 8, 20, 0, 0, host, ALONE),
      CL_INVALID_VALUE);
  OK(clFinish(queue));
}

SCENARIO(rectangles_are_copied_between_all_slices_of_one_buffer) {
  enum { ROW = 68, SLICE = 9 * ROW, SLICES = 4 };
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, SLICES * SLICE, random_bytes(SLICES * SLICE));
#define WITHIN(from, to, ...) \
  OK(clEnqueueCopyBufferRect(queue, buffer, buffer, from, to, XYZ(__VA_ARGS__), ROW, SLICE, ROW, SLICE, ALONE))
  for (size_t from = 0; from < SLICES; from++)
    for (size_t to = 0; to < SLICES; to++) {
      if (from != to) WITHIN(XYZ(0, 0, from), XYZ(0, 0, to), 62, 9, 1);
      WITHIN(XYZ(1, 0, from), XYZ(34, 1, to), 30, 8, 1);
      WITHIN(XYZ(2, 5, from), XYZ(0, 0, to), 60, 4, 1);
      SAME(contents(buffer));
    }
}

SCENARIO(sub_buffers_share_their_parents_bytes_and_rights) {
  const size_t step = INFO(clGetDeviceInfo, device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  cl_mem parent = zeroed(4 * step), low = part_of(parent, 0, 0, 2 * step),
         high = part_of(parent, 0, step, 2 * step);
  cl_kernel kernel = adder();
  SET(kernel, 0, high);
  SET(kernel, 1, 9);
  OK(launch(queue, kernel, 4, ALONE));
  SAME(contents(parent));
  EXPECT(INFO(clGetMemObjectInfo, high, CL_MEM_OFFSET), step);
  EXPECT(INFO(clGetMemObjectInfo, high, CL_MEM_ASSOCIATED_MEMOBJECT), parent);
  SPECIFIED(clEnqueueCopyBuffer(queue, low, high, step, 4, 8, ALONE), CL_MEM_COPY_OVERLAP);
  SPECIFIED(clEnqueueCopyBuffer(queue, parent, high, step, 0, 8, ALONE), CL_MEM_COPY_OVERLAP);
  SPECIFIED(clEnqueueCopyBuffer(queue, low, high, 0, 0, step, ALONE), CL_SUCCESS);
  SPECIFIED(part_code(low, 0, 0, 4), CL_INVALID_MEM_OBJECT);
  SPECIFIED(part_code(parent, 0, 3 * step, 2 * step), CL_INVALID_VALUE);
  SPECIFIED(part_code(parent, 0, 1, 4), CL_MISALIGNED_SUB_BUFFER_OFFSET);

  cl_mem narrow = MAKE(clCreateBuffer, context,
                       CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_ALLOC_HOST_PTR, step, NULL);
  SPECIFIED(INFO(clGetMemObjectInfo, part_of(narrow, 0, 0, 4), CL_MEM_FLAGS),
            CL_MEM_READ_ONLY | CL_MEM_HOST_WRITE_ONLY | CL_MEM_ALLOC_HOST_PTR);
  SPECIFIED(part_code(narrow, CL_MEM_WRITE_ONLY, 0, 4), CL_INVALID_VALUE);
  SPECIFIED(part_code(narrow, CL_MEM_HOST_READ_ONLY, 0, 4), CL_INVALID_VALUE);
  SPECIFIED(part_code(narrow, CL_MEM_ALLOC_HOST_PTR, 0, 4), CL_INVALID_VALUE);
  OK(clFinish(queue));
}

SCENARIO(host_access_flags_are_enforced) {
  const cl_mem_flags flags[] = {CL_MEM_HOST_READ_ONLY, CL_MEM_HOST_WRITE_ONLY, CL_MEM_HOST_NO_ACCESS};
  unsigned char *host = random_bytes(MIB);
  for (size_t i = 0; i < COUNT(flags); i++) {
    cl_mem buffer = MAKE(clCreateBuffer, context, flags[i] | CL_MEM_COPY_HOST_PTR, MIB, host),
           copy = zeroed(MIB);
    SAME(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, 4, host, ALONE));
    SAME(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 4, host, ALONE));
    OK(clEnqueueCopyBuffer(queue, buffer, copy, 0, 0, MIB, ALONE));
    EXPECT(contents(copy), digest(host, MIB));
    SPECIFIED(CODE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ, 0, 4, ALONE),
              flags[i] == CL_MEM_HOST_READ_ONLY ? CL_SUCCESS : CL_INVALID_OPERATION);
    SPECIFIED(CODE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 8, 4, ALONE),
              flags[i] == CL_MEM_HOST_WRITE_ONLY ? CL_SUCCESS : CL_INVALID_OPERATION);
  }
  free(host);
}

SCENARIO(every_kind_of_map_shows_and_takes_the_right_bytes) {
  const cl_map_flags kinds[] = {CL_MAP_READ, CL_MAP_WRITE, CL_MAP_READ | CL_MAP_WRITE,
                                CL_MAP_WRITE_INVALIDATE_REGION};
  unsigned char *start = random_bytes(2 * MIB);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR, 2 * MIB, start);
  for (size_t i = 0; i < 2 * COUNT(kinds); i++) {
    const size_t size = i % 2 ? MIB : 100, offset = 33 * i;
    cl_event mapped;
    unsigned char *view =
        MAKE(clEnqueueMapBuffer, queue, buffer, CL_FALSE, kinds[i / 2], offset, size, 0, NULL, &mapped);
    OK(clWaitForEvents(1, &mapped));
    SPECIFIED(INFO(clGetMemObjectInfo, buffer, CL_MEM_MAP_COUNT), 1);
    if (kinds[i / 2] != CL_MAP_WRITE_INVALIDATE_REGION) SAME(digest(view, size));
    if (kinds[i / 2] != CL_MAP_READ)
      memset(view, (int)i, kinds[i / 2] == CL_MAP_WRITE_INVALIDATE_REGION ? size : size / 2);
    OK(clEnqueueUnmapMemObject(queue, buffer, view, ALONE));
    SAME(contents(buffer));
  }
  free(start);
}

static atomic_int destroyed;
static void free_host_memory(cl_mem gone, void *host) {
  (void)gone;
  free(host);
  destroyed++;
}

SCENARIO(a_buffer_over_unaligned_host_memory_maps_in_place_with_fresh_data) {
  unsigned char *block = random_bytes(MIB + 4), *host = block + 4;
  cl_uint before, after;
  memcpy(&before, host + 12, sizeof before);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, MIB, host);
  OK(clSetMemObjectDestructorCallback(buffer, free_host_memory, block));
  cl_kernel kernel = adder();
  SET(kernel, 0, buffer);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 8, ALONE));
  void *view =
      MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 12, MIB / 2, ALONE);
  EXPECT(view, host + 12);
  memcpy(&after, view, sizeof after);
  EXPECT(after, before + 1);
  OK(clEnqueueUnmapMemObject(queue, buffer, view, ALONE));
  OK(clReleaseKernel(kernel));
  OK(clReleaseMemObject(buffer));
  OK(clFinish(queue));
  await_count(&destroyed, 1);
}

SCENARIO(a_destructor_waits_for_the_buffers_commands) {
  unsigned char *host = random_bytes(MIB);
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, MIB, NULL);
  OK(clSetMemObjectDestructorCallback(buffer, free_host_memory, host));
  OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, MIB, host, 1, &gate, NULL));
  OK(clReleaseMemObject(buffer));
  EXPECT(destroyed, 0);
  // A destructor that ran too soon might run on another thread, so it is given time.
  usleep(200000);
  EXPECT(destroyed, 0);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(queue));
  await_count(&destroyed, 1);
}

SCENARIO(fills_and_migrations_keep_their_order) {
  unsigned char *pattern = random_bytes(128);
  cl_mem buffer = zeroed(4096);
  for (size_t size = 1; size <= 128; size *= 2) {
    OK(clEnqueueFillBuffer(queue, buffer, pattern, size, 3 * size, 5 * size, ALONE));
    OK(clEnqueueMigrateMemObjects(queue, 1, &buffer, size % 3 == 1 ? CL_MIGRATE_MEM_OBJECT_HOST : 0, ALONE));
    SAME(contents(buffer));
  }
  SPECIFIED(clEnqueueMigrateMemObjects(queue, 1, &buffer, 64, ALONE), CL_INVALID_VALUE);
  free(pattern);

  // Behind a fill that waits, a migration waits too. Some drivers hang on user events, so only TeleCL is asked.
  if (!remote) return;
  cl_event gate = MAKE(clCreateUserEvent, context), migrated;
  OK(clEnqueueFillBuffer(queue, buffer, "\1", 1, 0, 4, 1, &gate, NULL));
  OK(clEnqueueMigrateMemObjects(queue, 1, &buffer, 0, 0, NULL, &migrated));
  OK(clEnqueueFillBuffer(queue, buffer, "\2", 1, 0, 2, ALONE));
  OK(clFlush(queue));
  usleep(50000);
  REQUIRE(status_of(migrated) > CL_COMPLETE);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT(first_word(buffer), 0x01010202);
}

static bool has_pipes(void) { return ability(CL_DEVICE_PIPE_SUPPORT); }

SCENARIO_IF(has_pipes, a_pipe_carries_packets_between_kernels) {
  cl_mem pipe = MAKE(clCreatePipe, context, 0, sizeof(cl_int), 16, NULL), sum = zeroed(4);
  cl_kernel source =
      kernel_of("kernel void k(write_only pipe int p) { int n = get_global_id(0); write_pipe(p, &n); }",
                "-cl-std=CL2.0");
  cl_kernel sink = kernel_of(
      "kernel void k(read_only pipe int p, global int *v) { int n; while (!read_pipe(p, &n)) *v += n; }",
      "-cl-std=CL2.0");
  SET(source, 0, pipe);
  SET(sink, 0, pipe);
  SET(sink, 1, sum);
  OK(launch(queue, source, 10, ALONE));
  OK(launch(queue, sink, 1, ALONE));
  EXPECT(first_word(sum), 45);
  EXPECT(INFO(clGetPipeInfo, pipe, CL_PIPE_MAX_PACKETS), 16);
  SAME(CODE(clCreatePipe, context, 0, 0, 16, NULL));
}
