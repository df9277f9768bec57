// A driver that is ROCm's own, but lists one of its offline devices, so that its compiler runs with no GPU.
// ROCm shows those devices only in a context that was made with a property of AMD's. It crashes when it makes
// a queue for one, and programs make a queue before they build, so they get one that refuses every command.
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <string.h>

#define OFFLINE_DEVICES 0x403F
#define DEVICE_NAME "gfx1030"

static cl_device_id chosen;

static cl_int list_devices(cl_platform_id platform, cl_device_type type, cl_uint room, cl_device_id *devices,
                           cl_uint *count) {
  (void)platform;
  if (!type || (devices && !room) || (!devices && !count)) return CL_INVALID_VALUE;
  if (!(type & (CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_DEFAULT))) return CL_DEVICE_NOT_FOUND;
  if (devices) *devices = chosen;
  if (count) *count = 1;
  return CL_SUCCESS;
}

static __typeof__(clGetDeviceInfo) *device_info;

// An offline device has null pointers for two of its strings, which ROCm follows.
static cl_int describe(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  const char *text = name == CL_DEVICE_PROFILE            ? "FULL_PROFILE"
                     : name == CL_DEVICE_BUILT_IN_KERNELS ? ""
                                                          : NULL;
  if (!text) return device_info(device, name, room, value, size);
  if (value && room <= strlen(text)) return CL_INVALID_VALUE;
  if (value) strcpy(value, text);
  if (size) *size = strlen(text) + 1;
  return CL_SUCCESS;
}

static cl_int refuse(void) { return CL_INVALID_OPERATION; }

static cl_int accept(cl_command_queue queue) { return queue ? CL_SUCCESS : CL_INVALID_COMMAND_QUEUE; }

static void *refuse_map(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags,
                        size_t offset, size_t size, cl_uint waits, const cl_event *list, cl_event *event,
                        cl_int *code) {
  (void)queue, (void)buffer, (void)blocks, (void)flags, (void)offset, (void)size, (void)waits, (void)list,
      (void)event;
  if (code) *code = CL_INVALID_OPERATION;
  return NULL;
}

static union {
  cl_icd_dispatch by_name;
  cl_int (*slots[sizeof(cl_icd_dispatch) / sizeof(void *)])(void);
} queue_calls, *idle_queue = &queue_calls;

static cl_command_queue make_queue(cl_context context, cl_device_id device, cl_command_queue_properties flags,
                                   cl_int *code) {
  (void)context, (void)device, (void)flags;
  if (code) *code = CL_SUCCESS;
  return (cl_command_queue)&idle_queue;
}

static cl_command_queue make_queue_with(cl_context context, cl_device_id device,
                                        const cl_queue_properties *list, cl_int *code) {
  return make_queue(context, device, list ? list[0] : 0, code);
}

static void replace_calls(cl_icd_dispatch *rocm) {
  cl_icd_dispatch *queue = &queue_calls.by_name;
  for (size_t i = 0; i < sizeof queue_calls / sizeof(void *); i++) queue_calls.slots[i] = refuse;
  queue->clRetainCommandQueue = queue->clReleaseCommandQueue = queue->clFlush = queue->clFinish = accept;
  queue->clEnqueueMapBuffer = refuse_map;
  device_info = rocm->clGetDeviceInfo;
  rocm->clGetDeviceInfo = describe;
  rocm->clGetDeviceIDs = list_devices;
  rocm->clCreateCommandQueue = make_queue;
  rocm->clCreateCommandQueueWithProperties = make_queue_with;
}

static void choose_device(cl_platform_id platform) {
  cl_icd_dispatch *rocm = *(cl_icd_dispatch **)platform;
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform,
                                              OFFLINE_DEVICES, 1, 0};
  cl_context context = rocm->clCreateContextFromType(properties, CL_DEVICE_TYPE_ALL, NULL, NULL, NULL);
  cl_device_id devices[256];
  size_t size = 0;
  if (!context || rocm->clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof devices, devices, &size)) return;
  for (size_t i = 0; i < size / sizeof *devices; i++) {
    char name[256] = "";
    rocm->clGetDeviceInfo(devices[i], CL_DEVICE_NAME, sizeof name, name, NULL);
    if (!strcmp(name, DEVICE_NAME)) chosen = devices[i];
  }
  if (chosen) replace_calls(rocm);
}

static void *in_rocm(const char *name) {
  void *library = dlopen("libamdocl64.so", RTLD_NOW);
  return library ? dlsym(library, name) : NULL;
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
  clIcdGetPlatformIDsKHR_fn real = (clIcdGetPlatformIDsKHR_fn)in_rocm("clIcdGetPlatformIDsKHR");
  const cl_int code = real ? real(room, platforms, count) : CL_PLATFORM_NOT_FOUND_KHR;
  if (!code && platforms && !chosen) choose_device(*platforms);
  return code;
}

void *clGetExtensionFunctionAddress(const char *name) {
  return strcmp(name, "clIcdGetPlatformIDsKHR") ? in_rocm(name) : (void *)list_platforms;
}
