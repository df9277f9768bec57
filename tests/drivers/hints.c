// Gives a server's driver the vendors' extensions that say where to put a buffer or a queue. It reports on stderr what
// they have said. It also lists semaphores, for which TeleCL needs nothing of the driver.
#include "wrap.h"

#include "claims.h"

static typeof(clGetDeviceInfo) *device_info;
static cl_int ask(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  static const cl_queue_family_properties_intel FAMILIES[] = {
      {0, CL_QUEUE_DEFAULT_CAPABILITIES_INTEL, 2, "compute"}, {0, CL_QUEUE_CAPABILITY_TRANSFER_BUFFER_INTEL, 1, "copy"}};
  const char *claimed = "cl_intel_command_queue_families cl_intel_mem_force_host_memory cl_nv_create_buffer cl_khr_semaphore";
  if (is_about_extensions(name)) return give_extensions(device_info, device, name, "", claimed, room, value, size);
  if (name == CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL) return give(FAMILIES, sizeof FAMILIES, room, value, size);
  return device_info(device, name, room, value, size);
}

static typeof(clCreateCommandQueueWithProperties) *create_queue;
static cl_command_queue queue(cl_context context, cl_device_id device, const cl_queue_properties *given, cl_int *code) {
  for (; *given; given += 2) fprintf(stderr, "queue property %lx is %lx\n", given[0], given[1]);
  return create_queue(context, device, NULL, code);
}

static typeof(clCreateBuffer) *create_buffer;
static cl_mem buffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
  if (flags & CL_MEM_FORCE_HOST_MEMORY_INTEL) fputs("host memory is forced\n", stderr);
  return create_buffer(context, flags & ~(cl_mem_flags)CL_MEM_FORCE_HOST_MEMORY_INTEL, size, host, code);
}

static cl_mem nvidia_buffer(cl_context context, cl_mem_flags flags, cl_bitfield more, size_t size, void *host,
                            cl_int *code) {
  fprintf(stderr, "NVIDIA's flags are %lu\n", more);
  return create_buffer(context, flags, size, host, code);
}

static typeof(clGetExtensionFunctionAddressForPlatform) *find_function;
static void *function(cl_platform_id platform, const char *name) {
  return strcmp(name, "clCreateBufferNV") ? find_function(platform, name) : (void *)nvidia_buffer;
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, device_info, ask);
  WRAP(clCreateCommandQueueWithProperties, create_queue, queue);
  WRAP(clCreateBuffer, create_buffer, buffer);
  WRAP(clGetExtensionFunctionAddressForPlatform, find_function, function);
  return found;
}
