// Programs for the tests of shares, of room on a device, and of jobs.
#include "scenario.h"

// After the header that asks for GNU's functions.
#include <poll.h>

enum { TURNS = 50000 };

static cl_kernel spinner(cl_mem sum) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global volatile uint *v, int n) { for (int i = 0; i < n; i++) v[0]++; }", "");
  SET(kernel, 0, sum);
  return kernel;
}

// Keeps the device busy. It answers each line on stdin with its count of launches so far, and ends at "stop".
PROGRAM(count_launches) {
  cl_mem sum = zeroed(4);
  cl_kernel kernel = spinner(sum);
  SET(kernel, 1, (cl_int){20 * TURNS});
  cl_uint launches = 0;
  for (char line[8] = ""; strcmp(line, "stop\n");) {
    for (int i = 0; i < 8; i++, launches++) OK(launch(queue, kernel, 1, ALONE));
    OK(clFinish(queue));
    if (poll(&(struct pollfd){0, POLLIN, 0}, 1, 0) <= 0) continue;
    if (!fgets(line, sizeof line, stdin)) return;
    printf("%u\n", launches);
  }
  EXPECT(first_word(sum), launches * 20 * TURNS);
}

// Its last launch has no event, and nothing waits for it.
PROGRAM(launch_and_rest) {
  cl_kernel kernel = spinner(zeroed(4));
  SET(kernel, 1, (cl_int){1});
  OK(launch(queue, kernel, 1, ALONE));
  OK(clFinish(queue));
  pause_at("ready");
  SET(kernel, 1, (cl_int){4000 * TURNS});
  OK(launch(queue, kernel, 1, ALONE));
  OK(clFlush(queue));
  pause_at("launched");
}

PROGRAM(spin_for_ever) {
  OK(launch(queue, endless(), 1, ALONE));
  OK(clFlush(queue));
  pause_at("spinning");
}

// For each number on stdin, it makes a buffer of so many MiB and prints the code. The buffers must keep their contents.
PROGRAM(allocate_on_request) {
  cl_mem buffers[16];
  cl_uint count = 0;
  puts("ready");
  for (char line[16]; fgets(line, sizeof line, stdin) && atol(line) && count < COUNT(buffers);) {
    cl_int code;
    buffers[count] = clCreateBuffer(context, 0, atol(line) * MIB, NULL, &code);
    if (!code) OK(clEnqueueWriteBuffer(queue, buffers[count], CL_TRUE, 0, 4, &count, ALONE));
    if (!code) EXPECT(first_word(buffers[count]), count);
    count += !code;
    printf("%d\n", code);
  }
  for (cl_uint i = 0; i < count; i++) EXPECT(first_word(buffers[i]), i);
}

PROGRAM(show_the_servers) {
  cl_platform_id platforms[4];
  cl_uint count;
  OK(clGetPlatformIDs(COUNT(platforms), platforms, &count));
  for (cl_uint i = 0; i < count; i++) {
    cl_device_id first;
    char host[256];
    OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &first, NULL));
    OK(clGetDeviceInfo(first, 0x4503, sizeof host, host, NULL));
    printf("%s:%u\n", host, (unsigned)INFO(clGetDeviceInfo, first, 0x4504));
  }
}
