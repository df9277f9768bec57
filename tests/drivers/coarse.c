// Makes a server's driver look like NVIDIA's in its pointers: a GPU with coarse-grained SVM, and no other kind. That SVM
// is no host pointer for a transfer. It reports on stderr each MiB that is read from the device.
#include "wrap.h"

#include "claims.h"

static struct allocation {
  const char *start, *end;
} allocations[4096];

static typeof(clGetDeviceInfo) *device_info;
static cl_int ask(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  const char *denied = "cl_intel_unified_shared_memory cl_ext_buffer_device_address";
  if (is_about_extensions(name)) return give_extensions(device_info, device, name, denied, "", room, value, size);
  if (name >= CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL && name <= CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL)
    return CL_INVALID_VALUE;
  if (name == CL_DEVICE_TYPE) return give(&(cl_device_type){CL_DEVICE_TYPE_GPU}, 8, room, value, size);
  if (name == CL_DEVICE_SVM_CAPABILITIES)
    return give(&(cl_bitfield){CL_DEVICE_SVM_COARSE_GRAIN_BUFFER}, 8, room, value, size);
  return device_info(device, name, room, value, size);
}

static struct allocation *allocation_at(const char *address) {
  for (struct allocation *it = allocations; it < allocations + sizeof allocations / sizeof *it; it++)
    if (address ? it->start <= address && address < it->end : !it->start) return it;
  return NULL;
}

static typeof(clSVMAlloc) *svm_alloc;
static void *allocate(cl_context context, cl_svm_mem_flags flags, size_t size, cl_uint alignment) {
  struct allocation *free = allocation_at(NULL);
  char *start = flags & CL_MEM_SVM_FINE_GRAIN_BUFFER || !free ? NULL : svm_alloc(context, flags, size, alignment);
  if (start) *free = (struct allocation){start, start + size};
  return start;
}

static typeof(clSVMFree) *svm_free;
static void release(cl_context context, void *start) {
  struct allocation *found = allocation_at(start);
  if (found) *found = (struct allocation){NULL, NULL};
  svm_free(context, start);
}

static void count_read(size_t size) {
  static size_t total;
  for (size_t mib = total >> 20; mib < (total + size) >> 20; mib++) fputs("a MiB has been read\n", stderr);
  total += size;
}

static typeof(clEnqueueReadBuffer) *read_buffer;
static cl_int own_read(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                       void *host, WAITS) {
  count_read(size);
  return read_buffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static typeof(clEnqueueSVMMemcpy) *svm_copy;
static cl_int own_copy(cl_command_queue queue, cl_bool blocking, void *to, const void *from, size_t size, WAITS) {
  if (!allocation_at(to)) count_read(size);
  return svm_copy(queue, blocking, to, from, size, count, list, event);
}

static typeof(clEnqueueWriteBuffer) *write_buffer;
static cl_int own_write(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                        const void *host, WAITS) {
  if (allocation_at(host)) return CL_INVALID_HOST_PTR;
  return write_buffer(queue, buffer, blocking, offset, size, host, count, list, event);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, device_info, ask);
  WRAP(clSVMAlloc, svm_alloc, allocate);
  WRAP(clSVMFree, svm_free, release);
  WRAP(clEnqueueReadBuffer, read_buffer, own_read);
  WRAP(clEnqueueSVMMemcpy, svm_copy, own_copy);
  WRAP(clEnqueueWriteBuffer, write_buffer, own_write);
  return found;
}
