// Makes a server's driver abort when it is asked about the kernels of a program that has no executable, as
// ROCm does.
#include "wrap.h"

#include <stdlib.h>

static __typeof__(clGetProgramInfo) *program_info;
static __typeof__(clCreateKernelsInProgram) *create_kernels;

static void require_executable(cl_program program) {
  cl_device_id device = NULL;
  cl_build_status status = CL_BUILD_NONE;
  cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_NONE;
  program_info(program, CL_PROGRAM_DEVICES, sizeof device, &device, NULL);
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS, sizeof status, &status, NULL);
  clGetProgramBuildInfo(program, device, CL_PROGRAM_BINARY_TYPE, sizeof type, &type, NULL);
  if (status != CL_BUILD_SUCCESS || type != CL_PROGRAM_BINARY_TYPE_EXECUTABLE) abort();
}

static cl_int checked_info(cl_program program, cl_program_info name, size_t size, void *value, size_t *out) {
  if (name == CL_PROGRAM_NUM_KERNELS || name == CL_PROGRAM_KERNEL_NAMES) require_executable(program);
  return program_info(program, name, size, value, out);
}

static cl_int checked_kernels(cl_program program, cl_uint room, cl_kernel *kernels, cl_uint *count) {
  require_executable(program);
  return create_kernels(program, room, kernels, count);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetProgramInfo, program_info, checked_info);
  WRAP(clCreateKernelsInProgram, create_kernels, checked_kernels);
  return found;
}
