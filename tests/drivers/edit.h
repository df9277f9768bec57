// For a library that is preloaded into a server, and whose `edit` changes the driver's answers about devices.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

static void edit(cl_device_info name, void *value, size_t size);

static cl_int (*real)(cl_device_id, cl_device_info, size_t, void *, size_t *);

static cl_int ask(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_out) {
  const cl_int code = real(device, name, size, value, size_out);
  if (value && !code) edit(name, value, size);
  return code;
}

// The server finds the loader's functions by name, before the loader finds any of a driver's.
void *dlsym(void *library, const char *name) {
  void *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  void *found = find(library, name);
  if (!real && !strcmp(name, "clGetDeviceInfo")) real = found;
  return found && found == (void *)real ? (void *)ask : found;
}
