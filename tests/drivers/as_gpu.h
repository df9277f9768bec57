// For a library that is preloaded into a server, and that makes its CPU driver look like a GPU's.
#include "wrap.h"

static typeof(clGetDeviceInfo) *real_clGetDeviceInfo;

static cl_int own_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void *value,
                                  size_t *out) {
  const cl_int code = real_clGetDeviceInfo(device, name, size, value, out);
  if (value && !code && name == CL_DEVICE_TYPE) *(cl_device_type *)value = CL_DEVICE_TYPE_GPU;
  return code;
}
