// Makes a server's CPU driver complete events late, as NVIDIA's does, so that the worker relies on its fences. The
// event of a launch, a fill or a marker mostly denies that it has completed.
#include <stdatomic.h>

#include "as_nvidia.h"

enum { QUERIES_FOR_THE_TRUTH = 7 };

static typeof(clGetEventInfo) *real_clGetEventInfo;
static cl_int own_clGetEventInfo(cl_event event, cl_event_info name, size_t size, void *value, size_t *out) {
  static atomic_uint queries;
  const cl_int code = real_clGetEventInfo(event, name, size, value, out);
  if (code || name != CL_EVENT_COMMAND_EXECUTION_STATUS || *(cl_int *)value != CL_COMPLETE) return code;
  cl_command_type type = 0;
  real_clGetEventInfo(event, CL_EVENT_COMMAND_TYPE, sizeof type, &type, NULL);
  if ((type == CL_COMMAND_NDRANGE_KERNEL || type == CL_COMMAND_FILL_BUFFER || type == CL_COMMAND_MARKER) &&
      ++queries % QUERIES_FOR_THE_TRUTH)
    *(cl_int *)value = CL_SUBMITTED;
  return code;
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, real_clGetDeviceInfo, nvidias_clGetDeviceInfo);
  WRAP(clGetEventInfo, real_clGetEventInfo, own_clGetEventInfo);
  return found;
}
