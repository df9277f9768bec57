// For a library that is preloaded into a server, and that has the worker treat its CPU driver as NVIDIA's.
#include "as_gpu.h"

// After the header that asks for GNU's functions.
#include <string.h>

static cl_int nvidias_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value,
                                      size_t *out) {
  static const char MORE[] = " cl_nv_compiler_options";
  const cl_int code = own_clGetDeviceInfo(device, name, size, value, out);
  if (code || name != CL_DEVICE_EXTENSIONS) return code;
  if (out) *out += strlen(MORE);
  if (value && strlen(value) + sizeof MORE <= size) strcat(value, MORE);
  return code;
}
