// Makes a server's CPU driver complete events late, as NVIDIA's does, so that the worker relies on its fences. The
// event of a launch, a fill or a marker mostly denies that it has completed.
#define AS_NVIDIA
#include "as_gpu.h"

// After the header that asks for GNU's functions.
#include <stdatomic.h>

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

// The worker gives NVIDIA's driver origins whose bytes go beyond a row, which PoCL takes for an overlap.
static void carry(const size_t *origin, size_t row, size_t slice, size_t *plain) {
  const size_t offset = origin[0] + origin[1] * row + origin[2] * slice;
  plain[0] = offset % slice % row;
  plain[1] = offset % slice / row;
  plain[2] = offset / slice;
}

static typeof(clEnqueueCopyBufferRect) *real_clEnqueueCopyBufferRect;
static cl_int own_clEnqueueCopyBufferRect(cl_command_queue queue, cl_mem from, cl_mem to,
                                          const size_t *from_origin, const size_t *to_origin,
                                          const size_t *region, size_t from_row, size_t from_slice,
                                          size_t to_row, size_t to_slice, cl_uint count,
                                          const cl_event *list, cl_event *event) {
  size_t source[3], target[3];
  carry(from_origin, from_row, from_slice, source);
  carry(to_origin, to_row, to_slice, target);
  return real_clEnqueueCopyBufferRect(queue, from, to, source, target, region, from_row, from_slice, to_row,
                                      to_slice, count, list, event);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, real_clGetDeviceInfo, own_clGetDeviceInfo);
  WRAP(clGetEventInfo, real_clGetEventInfo, own_clGetEventInfo);
  WRAP(clEnqueueCopyBufferRect, real_clEnqueueCopyBufferRect, own_clEnqueueCopyBufferRect);
  return found;
}
