// Measures a step of 30 launches. Usage: recorded plain|recorded
//
// It prints, in microseconds: what the caller's thread spends on enqueueing one step, and the time of one in a stream.
#include "device.h"

#include "../scenarios/command_buffer.h"

enum { LAUNCHES = 30, STEPS = 200, ROUNDS = 9 };

int main(int argc, char **argv) {
  cl_platform_id platform;
  REQUIRE(argc == 2);
  OK(clGetPlatformIDs(1, &platform, NULL));
  open_device();
  const size_t items = 1024;
  cl_command_queue queue = new_queue();
  cl_kernel kernel = new_kernel("add", "kernel void add(global uint *v, uint n) { v[get_global_id(0)] += n; }", "");
  cl_mem buffer = new_buffer(0, items * sizeof(cl_uint), NULL);
  OK(clEnqueueFillBuffer(queue, buffer, "", 1, 0, items * sizeof(cl_uint), ALONE));
  SET(kernel, 0, buffer);
  Commands commands = strcmp(argv[1], "recorded") ? NULL : MADE(create_commands(1, &queue, NULL, &code));
  for (cl_uint n = 0; commands && n < LAUNCHES; n++) {
    SET(kernel, 1, n);
    OK(record_launch(commands, NULL, NULL, kernel, 1, NULL, &items, NULL, UNNAMED));
  }
  if (commands) OK(finalize_commands(commands));
  __auto_type enqueue = enqueue_commands;

  double calls[ROUNDS], streams[ROUNDS];
  for (int round = 0; round < ROUNDS; round++) {
    const double started = now(), used = seconds_of(CLOCK_THREAD_CPUTIME_ID);
    for (int step = 0; step < STEPS; step++) {
      if (commands) OK(enqueue(0, NULL, commands, ALONE));
      for (cl_uint n = 0; !commands && n < LAUNCHES; n++) {
        SET(kernel, 1, n);
        launch(queue, kernel, items);
      }
    }
    calls[round] = (seconds_of(CLOCK_THREAD_CPUTIME_ID) - used) * 1e6 / STEPS;
    OK(clFinish(queue));
    streams[round] = (now() - started) * 1e6 / STEPS;
  }
  REQUIRE(first_word(queue, buffer) == ROUNDS * STEPS * (LAUNCHES * (LAUNCHES - 1) / 2));
  printf("step %f %f\n", percentile(calls, ROUNDS, 50), percentile(streams, ROUNDS, 50));
}
