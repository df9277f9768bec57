// An OpenCL program without a driver, against which the library's memory is measured.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>

int main(void) {
  clGetPlatformIDs(0, NULL, &(cl_uint){0});
  puts("waiting");
  fflush(stdout);
  return getchar() == EOF;
}
