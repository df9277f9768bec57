// Makes a server's driver give 0 for every profiling time, as Intel's simulated GPU can.
#include "wrap.h"

static typeof(clGetEventProfilingInfo) *real;

static cl_int ask(cl_event event, cl_profiling_info name, size_t size, void *value, size_t *size_out) {
  const cl_int code = real(event, name, size, value, size_out);
  if (value && !code) memset(value, 0, size);
  return code;
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetEventProfilingInfo, real, ask);
  return found;
}
