// What the scenarios of programs and of headers share.
#ifndef PROGRAM_H
#define PROGRAM_H

#include "scenario.h"

#define STORE(value) "kernel void k(global uint *v) { *v = " value "; }"

static inline cl_uint result_of(cl_kernel kernel) {
  cl_mem out = zeroed(4);
  SET(kernel, 0, out);
  OK(launch(queue, kernel, 1, ALONE));
  return first_word(out);
}

static inline const char* log_of(cl_program program) {
  static char log[1 << 16];
  OK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL));
  return log;
}

// The harness gives each run an empty current folder.
static inline void save(const char* path, const void* bytes, size_t size) {
  FILE* file = fopen(path, "wb");
  if (!file) abort();
  EXPECT(fwrite(bytes, 1, size, file), size);
  const int closed = fclose(file);
  OK(closed);
}

#endif
