// What asks more of a worker on a discrete GPU than on a CPU: huge new memory, and several contexts.
#include <time.h>

#include "usm.h"

#define GIB ((size_t)1 << 30)

static unsigned char byte_at(cl_mem buffer, size_t offset) {
  unsigned char byte = 99;
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, offset, 1, &byte, ALONE));
  return byte;
}

static unsigned char shared_byte_at(const char *memory) {
  unsigned char byte = 99;
  OK(copy(COARSE, queue, CL_TRUE, &byte, memory, 1));
  return byte;
}

// `parameter` MiB, or the most that the device allows.
static size_t huge_size(void) {
  return parameter ? parameter * MIB : INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
}

PROGRAM(fill_a_huge_buffer) {
  // An odd size allows only a pattern of one byte.
  const size_t size = (huge_size() - 2) | 1;
  cl_mem buffer = MAKE(clCreateBuffer, context, 0, size, NULL);
  for (size_t at = GIB; at < size; at += GIB) EXPECT(byte_at(buffer, at - 1) | byte_at(buffer, at), 0);
  EXPECT(byte_at(buffer, 0) | byte_at(buffer, size - 1), 0);

  cl_event filled;
  cl_command_queue loose = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  OK(clEnqueueFillBuffer(loose, buffer, "\7", 1, 3, size - 6, 0, NULL, &filled));
  OK(clWaitForEvents(1, &filled));
  for (size_t at = GIB; at < size; at += GIB) EXPECT(byte_at(buffer, at - 1) + byte_at(buffer, at), 14);
  EXPECT(byte_at(buffer, 2) | byte_at(buffer, size - 3), 0);
  for (size_t in = 3; in < 140; in++) EXPECT(byte_at(buffer, in) + byte_at(buffer, size - 1 - in), 14);

  OK(clEnqueueFillBuffer(queue, buffer, "\5", 1, size - 9, 2, ALONE));
  for (size_t back = 7; back <= 10; back++) EXPECT(byte_at(buffer, size - back), back / 2 == 4 ? 5 : 7);
}

PROGRAM(fill_huge_shared_memory) {
  const size_t size = huge_size() / MIB * MIB;
  char *memory = allocate(COARSE, size);
  for (size_t at = 0; at < size; at += GIB) EXPECT(shared_byte_at(memory + at), 0);
  OK(fill(COARSE, queue, memory + 1, 7, size - 2));
  for (size_t at = GIB; at < size; at += GIB)
    for (size_t near = at - 1; near <= at + 1; near++) EXPECT(shared_byte_at(memory + near), 7);
  EXPECT(shared_byte_at(memory) | shared_byte_at(memory + size - 1), 0);
  EXPECT(shared_byte_at(memory + size - 2), 7);
  release(COARSE, memory);
  OK(clFinish(queue));
}

// Its sides are about `parameter` pixels long.
PROGRAM(a_new_volume_is_blank) {
  const size_t width = parameter, height = width + 3, depth = width - 5, bytes = width * height * 16;
  const cl_image_format format = {CL_RGBA, CL_FLOAT};
  cl_mem image = MAKE(clCreateImage3D, context, 0, &format, width, height, depth, 0, 0, NULL);
  unsigned char *slice = random_bytes(bytes), *zeros = calloc(1, bytes);
  for (size_t z = 0; z < depth; z++) {
    const size_t origin[] = {0, 0, z}, region[] = {width, height, 1};
    OK(clEnqueueReadImage(queue, image, CL_TRUE, origin, region, 0, 0, slice, ALONE));
    REQUIRE(zeros && !memcmp(slice, zeros, bytes));
  }
  free(slice);
  free(zeros);
}

// Writes and reads `parameter` MiB, and says on stderr how long that took.
static void move_bytes_in(cl_context own) {
  const size_t size = parameter * MIB;
  unsigned char *bytes = random_bytes(size);
  const uint32_t written = digest(bytes, size);
  cl_command_queue on = MAKE(clCreateCommandQueue, own, device, 0);
  cl_mem buffer = MAKE(clCreateBuffer, own, 0, size, NULL);
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  OK(clEnqueueWriteBuffer(on, buffer, CL_TRUE, 0, size, bytes, ALONE));
  bytes[0]++;
  OK(clEnqueueReadBuffer(on, buffer, CL_TRUE, 0, size, bytes, ALONE));
  clock_gettime(CLOCK_MONOTONIC, &end);
  fprintf(stderr, "%.0f ms\n", (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6);
  EXPECT(digest(bytes, size), written);
  // The context is released while the worker is still zeroing this one.
  OK(clReleaseMemObject(MAKE(clCreateBuffer, own, 0, size, NULL)));
  OK(clReleaseMemObject(buffer));
  OK(clReleaseCommandQueue(on));
  free(bytes);
}

static cl_context used_context(void) {
  cl_context own = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  move_bytes_in(own);
  return own;
}

PROGRAM(use_three_more_contexts) {
  cl_context first = used_context(), second = used_context();
  OK(clReleaseContext(first));
  pause_at("released one");
  move_bytes_in(second);
  OK(clReleaseContext(second));
  OK(clReleaseContext(used_context()));
  pause_at("released three");
}
