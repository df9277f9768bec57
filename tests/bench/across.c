// Measures what passes between the first two devices of a platform. Usage: across MIB
//
// It prints, as medians: the MB/s of a write from the host, of a copy from the other device, and of a copy of bytes
// that a kernel has changed there; and the microseconds of a launch that waits for one on the other device.
#include "device.h"

enum { ROUNDS = 3, HOPS = 100 };

static cl_command_queue queues[2];
static cl_kernel add;
static size_t size;

static void finish_both(void) {
  for (int which = 0; which < 2; which++) OK(clFinish(queues[which]));
}

static double write_rate(int which, cl_mem buffer, cl_uint *words) {
  const double started = now();
  words[0]++;
  OK(clEnqueueWriteBuffer(queues[which], buffer, CL_FALSE, 0, size, words, ALONE));
  OK(clFinish(queues[which]));
  return (double)size / 1e6 / (now() - started);
}

static double copy_rate(cl_mem from, cl_mem to, cl_uint first) {
  const double started = now();
  OK(clEnqueueCopyBuffer(queues[1], from, to, 0, 0, size, ALONE));
  OK(clFinish(queues[1]));
  const double seconds = now() - started;
  REQUIRE(first_word(queues[1], to) == first);
  return (double)size / 1e6 / seconds;
}

static double hop_micros(const cl_mem *counters) {
  const size_t one = 1;
  const double started = now();
  cl_event last = NULL, next;
  for (int hop = 0; hop < HOPS; hop++) {
    SET(add, 0, counters[hop % 2]);
    OK(clEnqueueNDRangeKernel(queues[hop % 2], add, 1, NULL, &one, NULL, !!last, last ? &last : NULL, &next));
    if (last) OK(clReleaseEvent(last));
    last = next;
  }
  OK(clFlush(queues[0]));
  OK(clWaitForEvents(1, &last));
  OK(clReleaseEvent(last));
  return (now() - started) * 1e6 / HOPS;
}

int main(int argc, char **argv) {
  cl_platform_id platform;
  cl_device_id devices[2];
  REQUIRE(argc == 2);
  size = strtoul(argv[1], NULL, 10) * MIB;
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, NULL));
  context = MADE(clCreateContext(NULL, 2, devices, NULL, NULL, &code));
  const char *source = "kernel void add(global uint *v) { v[get_global_id(0)]++; }";
  cl_program program = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &code));
  OK(clBuildProgram(program, 0, NULL, "", NULL, NULL));
  add = MADE(clCreateKernel(program, "add", &code));
  cl_uint *words = allocate(size), zero = 0;
  for (size_t i = 0; i < size / 4; i++) words[i] = (cl_uint)mrand48();
  cl_mem large[2], counters[2];
  for (int which = 0; which < 2; which++) {
    device = devices[which];
    queues[which] = new_queue();
    large[which] = new_buffer(0, size, NULL);
    counters[which] = new_buffer(CL_MEM_COPY_HOST_PTR, sizeof zero, &zero);
  }

  // The first round is not counted.
  double figures[4][1 + ROUNDS];
  for (int round = 0; round <= ROUNDS; round++) {
    figures[0][round] = write_rate(1, large[1], words);
    write_rate(0, large[0], words);
    figures[1][round] = copy_rate(large[0], large[1], words[0]);
    SET(add, 0, large[0]);
    launch(queues[0], add, size / 4);
    finish_both();
    figures[2][round] = copy_rate(large[0], large[1], words[0] + 1);
    figures[3][round] = hop_micros(counters);
    finish_both();
  }
  REQUIRE(first_word(queues[0], counters[1]) == (1 + ROUNDS) * HOPS / 2);
  for (size_t i = 0; i < COUNT(figures); i++) printf("%f\n", percentile(figures[i] + 1, ROUNDS, 50));
}
