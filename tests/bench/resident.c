// resident MIB    keeps that much random data on the device, and has kernels rewrite another 64 MiB again and again
//
// It prints `ready`, goes on until there is a line on stdin, and then checks what the device holds.
#include <poll.h>

#include "device.h"

enum { WORDS = 16 << 20 };

static const char *SOURCE =
    "kernel void stir(global uint *words, uint round) {\n"
    "  uint word = (get_global_id(0) + 1) * 2246822519u + round * 747796405u;\n"
    "  words[get_global_id(0)] = word ^ word >> 15;\n"
    "  if (!get_global_id(0)) words[get_global_size(0)]++;\n"
    "}\n";

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  open_device();
  const size_t size = WORDS * sizeof(cl_uint), count = strtoul(argv[1], NULL, 10) * MIB / size;
  cl_command_queue queue = new_queue();
  cl_kernel stir = new_kernel("stir", SOURCE, "");
  cl_mem *buffers = allocate((count + 1) * sizeof(cl_mem));
  cl_uint round = 0;
  for (size_t i = 0; i <= count; i++, round++) {
    buffers[i] = new_buffer(0, size + sizeof(cl_uint), NULL);
    OK(clEnqueueFillBuffer(queue, buffers[i], &(cl_uint){0}, sizeof(cl_uint), size, sizeof(cl_uint), ALONE));
    SET(stir, 0, buffers[i]);
    SET(stir, 1, round);
    launch(queue, stir, WORDS);
  }
  OK(clFinish(queue));
  puts("ready");
  fflush(stdout);
  for (; !poll(&(struct pollfd){.events = POLLIN}, 1, 0); round++) {
    SET(stir, 1, round);
    launch(queue, stir, WORDS);
    OK(clFinish(queue));
  }
  for (size_t i = 0; i <= count; i++) {
    cl_uint launches, word = 2246822519u + (i < count ? (cl_uint)i : round - 1) * 747796405u;
    OK(clEnqueueReadBuffer(queue, buffers[i], CL_TRUE, size, sizeof launches, &launches, ALONE));
    REQUIRE(launches == (i < count ? 1 : round - count));
    REQUIRE(first_word(queue, buffers[i]) == (word ^ word >> 15));
  }
  free(buffers);
}
