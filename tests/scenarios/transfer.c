// Large transfers beside other work, and mapped memory as the host's side of a transfer.
#include "scenario.h"

#include <sys/mman.h>

// Behind an endless kernel, several queues each have a write that is larger than all staging memory.
PROGRAM(transfer_beside_a_stuck_queue) {
  const size_t size = 80 * MIB;
  unsigned char *host = random_bytes(size), *back = malloc(size);
  cl_command_queue stuck = queue_with(0);
  cl_mem large = zeroed(size), other = zeroed(size);
  cl_event never;
  OK(launch(stuck, endless(), 1, 0, NULL, &never));
  OK(clFlush(stuck));
  for (int i = 0; i < 4; i++) {
    OK(clEnqueueWriteBuffer(stuck = queue_with(0), large, CL_FALSE, 0, size, host, 1, &never, NULL));
    OK(clFlush(stuck));
    usleep(300000);
  }
  OK(clEnqueueWriteBuffer(queue, other, CL_TRUE, 0, size, host, ALONE));
  OK(clEnqueueReadBuffer(queue, other, CL_TRUE, 0, size, back, ALONE));
  EXPECT(memcmp(host, back, size), 0);
  _exit(0);
}

SCENARIO(mapped_memory_can_be_the_host_side_of_a_transfer) {
  const size_t size = 2 * MIB, corner[] = {0, 0, 0}, region[] = {100, 30, 2};
  unsigned char *host = random_bytes(size);
  cl_mem pinned = MAKE(clCreateBuffer, context, CL_MEM_ALLOC_HOST_PTR, size, NULL), other = zeroed(size);
  for (int round = 0; round < 3; round++) {
    unsigned char *view = MAKE(clEnqueueMapBuffer, queue, pinned, CL_TRUE, CL_MAP_WRITE, 0, size, ALONE);
    memcpy(view, host + round, size - round);
    OK(clEnqueueWriteBuffer(queue, other, CL_FALSE, 16, size - 32, view + 3, ALONE));
    OK(clEnqueueReadBuffer(queue, other, CL_FALSE, 64, 8, view, ALONE));
    OK(clEnqueueReadBufferRect(queue, other, CL_TRUE, corner, corner, region, 0, 0, 128, 8192, view + 99,
                               ALONE));
    SAME(digest(view, size - round));
    OK(clEnqueueUnmapMemObject(queue, pinned, view, ALONE));
    SAME(contents(pinned) ^ contents(other));
  }
  OK(clReleaseMemObject(pinned));
  free(host);
}

// A ring buffer has its pages mapped twice, so that no record wraps round.
static void read_and_write_through_two_mappings(int first_access, int second_access) {
  for (size_t size = 4 * KIB; size <= 4 * MIB; size *= 32) {
    int file = memfd_create("ring", 0);
    OK(ftruncate(file, (off_t)size));
    void *first = mmap(NULL, size, first_access, MAP_SHARED, file, 0);
    void *second = mmap(NULL, size, second_access, MAP_SHARED, file, 0);
    unsigned char *bytes = random_bytes(size);
    cl_mem from = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, bytes), to = zeroed(size);
    cl_kernel add = adder();
    SET(add, 0, from);
    SET(add, 1, 1);
    OK(launch(queue, add, 1, ALONE));
    OK(clEnqueueReadBuffer(queue, from, CL_FALSE, 0, size, first, ALONE));
    OK(clEnqueueWriteBuffer(queue, to, CL_FALSE, 0, size, second, ALONE));
    EXPECT(contents(to), contents(from));
    OK(munmap(first, size) || munmap(second, size) || close(file));
    free(bytes);
  }
}

SCENARIO(a_write_follows_a_read_into_another_mapping_of_its_pages) {
  read_and_write_through_two_mappings(PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE);
  read_and_write_through_two_mappings(PROT_WRITE, PROT_READ);
}

// Events that the program lets go of at once, with waits within and across queues.
SCENARIO(released_events_still_order_their_commands) {
  cl_command_queue queues[] = {queue, queue_with(0)};
  cl_kernel kernel = kernel_of("kernel void k(global uint *v, uint n) { *v = *v * 31 + n; }", "");
  cl_mem word = zeroed(4);
  cl_event last = NULL;
  SET(kernel, 0, word);
  for (cl_uint i = 0, on = 0; i < 3000; i++) {
    const cl_event before = last;
    if (random_below(20) == 0) OK(clFlush(queues[on++ % 2]));
    SET(kernel, 1, i);
    OK(launch(queues[on % 2], kernel, 1, before != NULL, before ? &before : NULL, &last));
    if (before) OK(clReleaseEvent(before));
  }
  OK(clReleaseEvent(last));
  for (size_t i = 0; i < 2; i++) OK(clFlush(queues[i]));
  for (size_t i = 0; i < 2; i++) OK(clFinish(queues[i]));
  SAME(first_word(word));
}

SCENARIO(a_rectangle_may_lie_in_the_last_rows_of_a_buffer) {
  enum { WIDTH = 50, HEIGHT = 40 };
  unsigned char *bytes = random_bytes(WIDTH * HEIGHT), got[WIDTH * HEIGHT];
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, WIDTH * HEIGHT, bytes);
  for (size_t rows = 2; rows < HEIGHT; rows++) {
    const size_t origin[] = {3, HEIGHT - rows, 0}, corner[] = {0, 0, 0}, region[] = {10, rows, 1};
    OK(clEnqueueReadBufferRect(queue, buffer, CL_TRUE, origin, corner, region, WIDTH, 0, 0, 0, got, ALONE));
    EXPECT(memcmp(got + 10 * (rows - 1), bytes + WIDTH * (HEIGHT - 1) + 3, 10), 0);
  }
  free(bytes);
}
