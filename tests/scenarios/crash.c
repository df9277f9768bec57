// Kernels that print, and then bring a worker on a CPU down.
#include "scenario.h"

// `parameter` chooses how: 0 for a bad address, 1 for a bad instruction.
PROGRAM(print_and_crash) {
  cl_kernel print = kernel_of("kernel void k(int n) { printf(\"line %d\\n\", n); }", "");
  cl_kernel crash = kernel_of(
      "kernel void k(global volatile int *p, int how) { if (how == 1) __builtin_trap(); *p = 1; }", "");
  SET(print, 0, 0);
  SET(crash, 0, zeroed(4));
  SET(crash, 1, 0);
  // Both are compiled now, so that the crash follows the last line at once.
  OK(launch(queue, print, 1, ALONE));
  OK(launch(queue, crash, 1, ALONE));
  OK(clFinish(queue));
  for (int line = 1; line <= 3; line++) {
    SET(print, 0, line);
    OK(launch(queue, print, 1, ALONE));
  }
  SET(crash, 0, (cl_mem)NULL);
  SET(crash, 1, (cl_int)parameter);
  OK(launch(queue, crash, 1, ALONE));
  REQUIRE(clFinish(queue) != CL_SUCCESS);
}
