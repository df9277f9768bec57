// Makes a server's CPU driver look like a discrete GPU's. It refuses the fills that NVIDIA's driver gets
// wrong or is slow at, and reports on stderr each context that is freed and each large transfer from unpinned
// memory.
#include "as_gpu.h"

#include <stdio.h>

// NVIDIA's limit is twice this, which would make the test twice as heavy.
#define MOST_REPEATS ((size_t)1 << 30)
#define MOST_PIXELS 4096
#define LARGE_BYTES ((size_t)128 << 10)
#define MOST_PINS 64

#define WAITS cl_uint count, const cl_event *list, cl_event *event

static struct pin {
  cl_context context;
  const char *start, *end;
} pins[MOST_PINS];
static size_t pinned;

static cl_context context_of(cl_command_queue queue) {
  cl_context context = NULL;
  clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
  return context;
}

static void check_pinned(cl_command_queue queue, const char *host, size_t size) {
  if (size < LARGE_BYTES) return;
  for (const struct pin *pin = pins; pin < pins + pinned; pin++)
    if (pin->context == context_of(queue) && pin->start <= host && host + size <= pin->end) return;
  fputs("an unpinned transfer\n", stderr);
}

static void CL_CALLBACK report_freed(cl_context context, void *data) {
  (void)context, (void)data;
  fputs("a context was freed\n", stderr);
}

static typeof(clCreateContext) *real_clCreateContext;
static cl_context own_clCreateContext(const cl_context_properties *properties, cl_uint count,
                                      const cl_device_id *devices,
                                      void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *),
                                      void *data, cl_int *code) {
  cl_context context = real_clCreateContext(properties, count, devices, notify, data, code);
  if (context) clSetContextDestructorCallback(context, report_freed, NULL);
  return context;
}

static typeof(clEnqueueMapBuffer) *real_clEnqueueMapBuffer;
static void *own_clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking,
                                    cl_map_flags flags, size_t offset, size_t size, WAITS, cl_int *code) {
  char *host =
      real_clEnqueueMapBuffer(queue, buffer, blocking, flags, offset, size, count, list, event, code);
  if (host && pinned < MOST_PINS) pins[pinned++] = (struct pin){context_of(queue), host, host + size};
  return host;
}

// As on NVIDIA's driver, this takes away every context's pin of those pages.
static typeof(clEnqueueUnmapMemObject) *real_clEnqueueUnmapMemObject;
static cl_int own_clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *host, WAITS) {
  for (size_t i = pinned; i--;)
    if (pins[i].start == host) pins[i] = pins[--pinned];
  return real_clEnqueueUnmapMemObject(queue, buffer, host, count, list, event);
}

static typeof(clEnqueueWriteBuffer) *real_clEnqueueWriteBuffer;
static cl_int own_clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                       size_t size, const void *host, WAITS) {
  check_pinned(queue, host, size);
  return real_clEnqueueWriteBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static typeof(clEnqueueReadBuffer) *real_clEnqueueReadBuffer;
static cl_int own_clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset,
                                      size_t size, void *host, WAITS) {
  check_pinned(queue, host, size);
  return real_clEnqueueReadBuffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static typeof(clEnqueueFillBuffer) *real_clEnqueueFillBuffer;
static cl_int own_clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                                      size_t length, size_t offset, size_t size, WAITS) {
  if (offset + size > length * MOST_REPEATS) return CL_OUT_OF_RESOURCES;
  return real_clEnqueueFillBuffer(queue, buffer, pattern, length, offset, size, count, list, event);
}

static typeof(clEnqueueSVMMemFill) *real_clEnqueueSVMMemFill;
static cl_int own_clEnqueueSVMMemFill(cl_command_queue queue, void *memory, const void *pattern,
                                      size_t length, size_t size, WAITS) {
  if (size > length * MOST_REPEATS) return CL_OUT_OF_RESOURCES;
  return real_clEnqueueSVMMemFill(queue, memory, pattern, length, size, count, list, event);
}

static typeof(clEnqueueFillImage) *real_clEnqueueFillImage;
static cl_int own_clEnqueueFillImage(cl_command_queue queue, cl_mem image, const void *colour,
                                     const size_t *origin, const size_t *region, WAITS) {
  cl_mem_object_type type = 0;
  clGetMemObjectInfo(image, CL_MEM_TYPE, sizeof type, &type, NULL);
  if (type == CL_MEM_OBJECT_IMAGE3D && region[0] * region[1] * region[2] > MOST_PIXELS)
    return CL_OUT_OF_RESOURCES;
  return real_clEnqueueFillImage(queue, image, colour, origin, region, count, list, event);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, real_clGetDeviceInfo, own_clGetDeviceInfo);
  WRAP(clCreateContext, real_clCreateContext, own_clCreateContext);
  WRAP(clEnqueueMapBuffer, real_clEnqueueMapBuffer, own_clEnqueueMapBuffer);
  WRAP(clEnqueueUnmapMemObject, real_clEnqueueUnmapMemObject, own_clEnqueueUnmapMemObject);
  WRAP(clEnqueueWriteBuffer, real_clEnqueueWriteBuffer, own_clEnqueueWriteBuffer);
  WRAP(clEnqueueReadBuffer, real_clEnqueueReadBuffer, own_clEnqueueReadBuffer);
  WRAP(clEnqueueFillBuffer, real_clEnqueueFillBuffer, own_clEnqueueFillBuffer);
  WRAP(clEnqueueSVMMemFill, real_clEnqueueSVMMemFill, own_clEnqueueSVMMemFill);
  WRAP(clEnqueueFillImage, real_clEnqueueFillImage, own_clEnqueueFillImage);
  return found;
}
