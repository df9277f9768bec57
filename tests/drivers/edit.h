// For a library that is preloaded into a server, and whose `edit` changes the driver's answers about devices.
#include "wrap.h"

static void edit(cl_device_info name, void *value, size_t size);

static cl_int (*real)(cl_device_id, cl_device_info, size_t, void *, size_t *);

static cl_int ask(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_out) {
  const cl_int code = real(device, name, size, value, size_out);
  if (value && !code) edit(name, value, size);
  return code;
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, real, ask);
  return found;
}
