// Preloaded, this makes a driver faulty, to test the tester: a copy between buffers leaves out its last byte.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset,
                           size_t to_offset, size_t size, cl_uint waits, const cl_event *list,
                           cl_event *event) {
  __typeof__(clEnqueueCopyBuffer) *real = dlsym(RTLD_NEXT, "clEnqueueCopyBuffer");
  return real(queue, from, to, from_offset, to_offset, size - (size > 1), waits, list, event);
}
