// Preloaded into a server, this makes its first driver deny that it has images or shared memory, as
// none of the drivers that the tests can install does.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static cl_int (*real)(cl_device_id, cl_device_info, size_t, void *, size_t *);

static cl_int deny(cl_device_id device, cl_device_info name, size_t size, void *value, size_t *size_out) {
  const cl_int code = real(device, name, size, value, size_out);
  if (value && (name == CL_DEVICE_IMAGE_SUPPORT || name == CL_DEVICE_SVM_CAPABILITIES))
    memset(value, 0, size);
  return code;
}

__attribute__((constructor)) static void patch(void) {
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL))
    return;
  cl_icd_dispatch *table = *(cl_icd_dispatch **)device;
  const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  if (mprotect((void *)((uintptr_t)&table->clGetDeviceInfo / page * page), page, PROT_READ | PROT_WRITE))
    return;
  real = table->clGetDeviceInfo;
  table->clGetDeviceInfo = deny;
}
