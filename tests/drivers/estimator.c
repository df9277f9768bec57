// Gives a server's CPU driver Intel's accelerators, and a built-in kernel of motion estimation that shows its arguments.
// As on Intel's driver, a descriptor is not copied, all such kernels share the accelerator that was set last, and a launch
// checks its buffers' sizes.
#include "wrap.h"

#include "claims.h"

#include <stdlib.h>

// The first vector is the accelerator's first two numbers, and the second the two images' first pixels.
static const char *SOURCE =
    "kernel void block_motion_estimate_intel(sampler_t accelerator, read_only image2d_t source,\n"
    "    read_only image2d_t reference, global short2 *predicted, global short2 *vectors, global ushort *residuals) {\n"
    "  vectors[1] = (short2)(read_imageui(source, (int2)(0)).x, read_imageui(reference, (int2)(0)).x);\n"
    "  if (residuals) *residuals = predicted ? predicted->y : 1;\n"
    "}\n";

static struct accelerator {
  cl_sampler stand_in;
  const cl_motion_estimation_desc_intel *descriptor;
} accelerators[64], *latest;
static size_t made;
static cl_mem vectors;

static typeof(clGetDeviceInfo) *device_info;
static cl_int ask(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  const char *claimed = "cl_intel_accelerator cl_intel_motion_estimation";
  if (is_about_extensions(name)) return give_extensions(device_info, device, name, "", claimed, room, value, size);
  return device_info(device, name, room, value, size);
}

static void *create(cl_context context, cl_uint type, size_t size, const void *descriptor, cl_int *code) {
  if (type || size != sizeof *accelerators->descriptor || made == sizeof accelerators / sizeof *accelerators) abort();
  const cl_motion_estimation_desc_intel *given = descriptor;
  if (given->mb_block_type > CL_ME_MB_TYPE_4x4_INTEL) return *code = CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL, NULL;
  const cl_sampler_properties plain[] = {CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE, 0};
  accelerators[made] = (struct accelerator){clCreateSamplerWithProperties(context, plain, code), given};
  return &accelerators[made++];
}

static cl_int release(struct accelerator *accelerator) {
  fputs("an accelerator was released\n", stderr);
  accelerator->descriptor = NULL;
  return clReleaseSampler(accelerator->stand_in);
}

static typeof(clGetExtensionFunctionAddressForPlatform) *find_function;
static void *function(cl_platform_id platform, const char *name) {
  if (!strcmp(name, "clCreateAcceleratorINTEL")) return (void *)create;
  return strcmp(name, "clReleaseAcceleratorINTEL") ? find_function(platform, name) : (void *)release;
}

static typeof(clCreateProgramWithBuiltInKernels) *create_built_in;
static cl_program built_in(cl_context context, cl_uint count, const cl_device_id *devices, const char *names,
                           cl_int *code) {
  if (strcmp(names, "block_motion_estimate_intel")) return create_built_in(context, count, devices, names, code);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, code);
  if (program) *code = clBuildProgram(program, count, devices, "-cl-kernel-arg-info", NULL, NULL);
  return program;
}

static typeof(clSetKernelArg) *set_argument;
static cl_int set(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
  void *handle = value && size == sizeof handle ? *(void *const *)value : NULL;
  if (index == 4) vectors = handle;
  for (struct accelerator *it = accelerators; it < accelerators + made; it++)
    if (it == handle) return set_argument(kernel, index, size, &(latest = it)->stand_in);
  return set_argument(kernel, index, size, value);
}

static typeof(clEnqueueNDRangeKernel) *launch_kernel;
static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint dimensions, const size_t *offset,
                     const size_t *global, const size_t *local, WAITS) {
  size_t size = 0;
  if (!latest || clGetMemObjectInfo(vectors, CL_MEM_SIZE, sizeof size, &size, NULL) || size < 8)
    return CL_INVALID_BUFFER_SIZE;
  const cl_short first[] = {(cl_short)latest->descriptor->mb_block_type, (cl_short)latest->descriptor->subpixel_mode};
  clEnqueueFillBuffer(queue, vectors, first, sizeof first, 0, sizeof first, count, list, NULL);
  return launch_kernel(queue, kernel, dimensions, offset, global, local, count, list, event);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, device_info, ask);
  WRAP(clGetExtensionFunctionAddressForPlatform, find_function, function);
  WRAP(clCreateProgramWithBuiltInKernels, create_built_in, built_in);
  WRAP(clSetKernelArg, set_argument, set);
  WRAP(clEnqueueNDRangeKernel, launch_kernel, launch);
  return found;
}
