#include "session.h"

#include <time.h>

#include "device.h"
#include "run.h"

double seconds_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

void open_session(bool ignores_table) {
  CL(clGetPlatformIDs, 1, &platform, NULL);
  cl_uint found;
  CL(clGetDeviceIDs, platform, CL_DEVICE_TYPE_ALL, device.count, device_ids, &found);
  if (found < device.count) fail("it has %u of the %u devices", found, device.count);
  describe_device(platform, device_ids[0], ignores_table);
  context = MAKE(clCreateContext, NULL, device.count, device_ids, NULL, NULL);
  build_kernels();
}

void run_and_check(const Program *program) {
  if (!plan_program(program)) give_up("the tester tried to run a program that is not valid");
  compute_expected();
  progress->steps_done++;
  run_program();
}

Outcome take_failure(void) {
  Outcome outcome = {FAILED, .steps = {progress->failed_step}};
  memcpy(outcome.message, progress->message, sizeof outcome.message);
  progress->message[0] = 0;
  return outcome;
}
