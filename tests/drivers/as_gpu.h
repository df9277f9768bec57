// For a library that is preloaded into a server, and that makes its CPU driver look like a GPU's. With AS_NVIDIA
// defined, the worker also takes the precautions that NVIDIA's driver needs.
#include "wrap.h"

// After the header that asks for GNU's functions.
#include <string.h>

static typeof(clGetDeviceInfo) *real_clGetDeviceInfo;

static cl_int own_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value,
                                  size_t *out) {
  const cl_int code = real_clGetDeviceInfo(device, name, size, value, out);
  if (value && !code && name == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
#ifdef AS_NVIDIA
  static const char MORE[] = " cl_nv_compiler_options";
  if (code || name != CL_DEVICE_EXTENSIONS) return code;
  if (out) *out += strlen(MORE);
  if (value && strlen(value) + sizeof MORE <= size) strcat(value, MORE);
#endif
  return code;
}
