// Work whose time and memory the benchmark measures, `parameter` times over.
#include "scenario.h"

// Has `kernel` add 1 to a new buffer, so that all is set up before the measuring starts.
static cl_mem warm_up(cl_kernel kernel) {
  cl_mem counter = zeroed(64);
  SET(kernel, 0, counter);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(counter), 1);
  pause_at("before");
  return counter;
}

PROGRAM(launch_without_waiting) {
  cl_kernel kernel = adder();
  cl_mem counter = warm_up(kernel);
  for (long i = 0; i < parameter; i++) OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(counter), 1 + parameter);
  pause_at("after");
}

PROGRAM(hold_many_objects) {
  cl_kernel first = adder();
  cl_mem last = warm_up(first);
  for (long i = 0; i < parameter; i++) {
    cl_kernel kernel = MAKE(clCloneKernel, first);
    SET(kernel, 0, last = zeroed(64));
    OK(launch(queue, kernel, 1, ALONE));
  }
  EXPECT(first_word(last), 1);
  pause_at("after");
}

PROGRAM(rest_after_work) {
  cl_mem buffer = zeroed(MIB);
  cl_kernel kernel = adder();
  SET(kernel, 0, buffer);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, ALONE));
  REQUIRE(contents(buffer));
  pause_at("resting");
}
