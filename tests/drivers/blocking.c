// Makes a server's CPU driver block as NVIDIA's does while a long kernel runs: in a release, in making a
// buffer with contents or over host memory, and in a launch that has a thousand others ahead of it in its
// queue. A launch of 1001 items is that kernel, and runs until the worker gets SIGUSR2. Each of those calls is
// named on stderr. Making a context takes as long as a launch of 1002 items, which is otherwise the same.
// It has room for two contexts.
#include "as_gpu.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static atomic_bool is_running, has_slow_contexts;
static cl_command_queue stuck;
static int launches_behind;

static void wait_for_kernel(const char* call) {
  fprintf(stderr, "%s %s\n", call, is_running ? "waits" : "runs");
  while (is_running) usleep(1000);
}

static void note_end(int number) {
  (void)number;
  is_running = false;
}

static void* open_at_end(void* gate) {
  while (is_running) usleep(1000);
  clSetUserEventStatus(gate, CL_COMPLETE);
  return NULL;
}

static typeof(clEnqueueNDRangeKernel)* real_clEnqueueNDRangeKernel;
static cl_int own_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions,
                                         const size_t* offset, const size_t* global, const size_t* local,
                                         cl_uint count, const cl_event* list, cl_event* event) {
  if (global && (*global == 1001 || *global == 1002)) {
    cl_context context;
    pthread_t thread;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_event gate = clCreateUserEvent(context, NULL);
    clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL);
    stuck = queue;
    launches_behind = 0;
    has_slow_contexts = *global == 1002;
    is_running = true;
    signal(SIGUSR2, note_end);
    pthread_create(&thread, NULL, open_at_end, gate);
  } else if (queue == stuck && is_running && ++launches_behind > 1000) {
    wait_for_kernel("clEnqueueNDRangeKernel");
  }
  return real_clEnqueueNDRangeKernel(queue, kernel, dimensions, offset, global, local, count, list, event);
}

static typeof(clCreateBuffer)* real_clCreateBuffer;
static cl_mem own_clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                                 cl_int* code) {
  if (flags & (CL_MEM_COPY_HOST_PTR | CL_MEM_USE_HOST_PTR)) wait_for_kernel("clCreateBuffer");
  return real_clCreateBuffer(context, flags, size, host, code);
}

static atomic_int contexts;

static void note_freed(cl_context context, void* data) {
  (void)context, (void)data;
  contexts--;
}

static typeof(clCreateContext)* real_clCreateContext;
static cl_context own_clCreateContext(const cl_context_properties* properties, cl_uint count,
                                      const cl_device_id* devices,
                                      void (*notify)(const char*, const void*, size_t, void*), void* data,
                                      cl_int* code) {
  if (has_slow_contexts) wait_for_kernel("clCreateContext");
  if (contexts == 2) return *code = CL_OUT_OF_RESOURCES, NULL;
  cl_context context = real_clCreateContext(properties, count, devices, notify, data, code);
  if (context && !clSetContextDestructorCallback(context, note_freed, NULL)) contexts++;
  return context;
}

static typeof(clSVMFree)* real_clSVMFree;
static void own_clSVMFree(cl_context context, void* memory) {
  wait_for_kernel("clSVMFree");
  real_clSVMFree(context, memory);
}

#define BLOCKING(release, type)              \
  static typeof(release)* real_##release;    \
  static cl_int own_##release(type object) { \
    wait_for_kernel(#release);               \
    return real_##release(object);           \
  }

BLOCKING(clReleaseMemObject, cl_mem)
BLOCKING(clReleaseProgram, cl_program)
BLOCKING(clReleaseContext, cl_context)

static void* wrap(const char* name, void* found) {
  WRAP(clEnqueueNDRangeKernel, real_clEnqueueNDRangeKernel, own_clEnqueueNDRangeKernel);
  WRAP(clGetDeviceInfo, real_clGetDeviceInfo, own_clGetDeviceInfo);
  WRAP(clCreateBuffer, real_clCreateBuffer, own_clCreateBuffer);
  WRAP(clCreateContext, real_clCreateContext, own_clCreateContext);
  WRAP(clSVMFree, real_clSVMFree, own_clSVMFree);
  WRAP(clReleaseMemObject, real_clReleaseMemObject, own_clReleaseMemObject);
  WRAP(clReleaseProgram, real_clReleaseProgram, own_clReleaseProgram);
  WRAP(clReleaseContext, real_clReleaseContext, own_clReleaseContext);
  return found;
}
