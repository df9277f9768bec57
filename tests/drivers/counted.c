// Makes a server's CPU driver look like a GPU's, and reports on stderr each 16 MiB that are read from it.
#include "as_gpu.h"

#include <stdio.h>

#define WAITS cl_uint count, const cl_event *list, cl_event *event

static void count_read(size_t size) {
  static _Atomic size_t total;
  const size_t after = total += size;
  if (after >> 24 != (after - size) >> 24) fputs("16 MiB have been read\n", stderr);
}

static typeof(clEnqueueReadBuffer) *real_clEnqueueReadBuffer;
static cl_int own_clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                      size_t size, void *host, WAITS) {
  count_read(size);
  return real_clEnqueueReadBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static typeof(clEnqueueSVMMemcpy) *real_clEnqueueSVMMemcpy;
static cl_int own_clEnqueueSVMMemcpy(cl_command_queue queue, cl_bool blocking, void *to, const void *from,
                                     size_t size, WAITS) {
  count_read(size);
  return real_clEnqueueSVMMemcpy(queue, blocking, to, from, size, count, list, event);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, real_clGetDeviceInfo, own_clGetDeviceInfo);
  WRAP(clEnqueueReadBuffer, real_clEnqueueReadBuffer, own_clEnqueueReadBuffer);
  WRAP(clEnqueueSVMMemcpy, real_clEnqueueSVMMemcpy, own_clEnqueueSVMMemcpy);
  return found;
}
