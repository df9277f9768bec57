// Makes a server's first driver claim extensions of AMD's, Arm's, Imagination's and Intel's, and answer their
// queries.
#include "wrap.h"

#include "claims.h"

static const cl_name_version EXTENSIONS[] = {
    {CL_MAKE_VERSION(2, 0, 1), "cl_khr_icd"},
    {CL_MAKE_VERSION(2, 0, 0), "cl_khr_integer_dot_product"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_amd_device_attribute_query"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_arm_core_id"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_arm_import_memory"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_arm_matrix_multiply"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_img_generate_mipmap"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_img_matrix_multiply"},
    {CL_MAKE_VERSION(1, 0, 0), "cl_intel_subgroup_matrix_multiply_accumulate_tf32"},
};

static __typeof__(clGetDeviceInfo) *device_info;
static __typeof__(clGetPlatformInfo) *platform_info;

static cl_int ask_device(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  char names[1024] = "";
  switch (name) {
    case CL_DEVICE_EXTENSIONS:
      for (size_t i = 0, end = 0; i < sizeof EXTENSIONS / sizeof *EXTENSIONS; i++)
        end += (size_t)snprintf(names + end, sizeof names - end, "%s ", EXTENSIONS[i].name);
      return give(names, strlen(names) + 1, room, value, size);
    case CL_DEVICE_EXTENSIONS_WITH_VERSION:
      return give(EXTENSIONS, sizeof EXTENSIONS, room, value, size);
    case CL_DEVICE_COMPUTE_UNITS_BITFIELD_ARM:
      return give(&(cl_ulong){0x50005}, sizeof(cl_ulong), room, value, size);
    case CL_DEVICE_GLOBAL_FREE_MEMORY_AMD:
      // All that is free and the largest block, in KiB.
      return give((size_t[]){256 << 10, 32 << 10}, 2 * sizeof(size_t), room, value, size);
    default:
      return device_info(device, name, room, value, size);
  }
}

static cl_int ask_platform(cl_platform_id platform, cl_platform_info name, size_t room, void *value,
                           size_t *size) {
  if (name != CL_PLATFORM_EXTENSIONS_WITH_VERSION) return platform_info(platform, name, room, value, size);
  return give(EXTENSIONS, sizeof *EXTENSIONS, room, value, size);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, device_info, ask_device);
  WRAP(clGetPlatformInfo, platform_info, ask_platform);
  return found;
}
