// Vendors' small extensions.
#include "scenario.h"

static bool has_families(void) { return has_extension("cl_intel_command_queue_families"); }
static bool has_forced_host_memory(void) { return has_extension("cl_intel_mem_force_host_memory"); }
static bool has_packed_yuv(void) { return has_extension("cl_intel_packed_yuv"); }
static bool has_nvidia_buffers(void) { return has_extension("cl_nv_create_buffer"); }

SCENARIO_IF(has_families, vendors_queue_families_can_be_chosen) {
  cl_queue_family_properties_intel families[8];
  size_t size;
  OK(clGetDeviceInfo(device, CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL, sizeof families, families, &size));
  puts(families->name);
  SPECIFIED(families[size / sizeof *families - 1].capabilities, CL_QUEUE_DEFAULT_CAPABILITIES_INTEL);
  cl_queue_properties given[] = {CL_QUEUE_FAMILY_INTEL, 0, CL_QUEUE_INDEX_INTEL, families->count - 1, 0};
  cl_command_queue chosen = MAKE(clCreateCommandQueueWithProperties, context, device, given);
  EXPECT(INFO(clGetCommandQueueInfo, chosen, CL_QUEUE_INDEX_INTEL), families->count - 1);
  EXPECT(INFO(clGetCommandQueueInfo, queue, CL_QUEUE_FAMILY_INTEL), 0);
  OK(clEnqueueWriteBuffer(chosen, zeroed(4), CL_TRUE, 0, 4, "abc", ALONE));
  OK(clFinish(chosen));
  given[3]++;
  SAME(CODE(clCreateCommandQueueWithProperties, context, device, given));
  given[1] = size / sizeof *families, given[3] = 0;
  SPECIFIED(CODE(clCreateCommandQueueWithProperties, context, device, given), CL_INVALID_VALUE);
  given[1] = given[2] = 0;
  SPECIFIED(CODE(clCreateCommandQueueWithProperties, context, device, given), CL_INVALID_VALUE);
}

SCENARIO_IF(has_forced_host_memory, vendors_host_memory_can_be_forced) {
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_FORCE_HOST_MEMORY_INTEL | CL_MEM_COPY_HOST_PTR, 4, "abc");
  SAME(INFO(clGetMemObjectInfo, buffer, CL_MEM_FLAGS));
  EXPECT(first_word(buffer), 0x636261);
  OK(CODE(clCreateSubBuffer, buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, 4}));
}

SCENARIO_IF(has_packed_yuv, vendors_packed_yuv_comes_in_pairs_of_pixels) {
  const cl_image_format format = {CL_YUYV_INTEL, CL_UNORM_INT8};
  const cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 4};
  unsigned char pixels[128] = {0};
  cl_mem image = MAKE(clCreateImage, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &format, &shape, pixels);
  SAME(INFO(clGetImageInfo, image, CL_IMAGE_ELEMENT_SIZE));
  for (size_t x = 0; x < 2; x++)
    EXPECT(clEnqueueReadImage(queue, image, CL_TRUE, (size_t[]){x, 0, 0}, (size_t[]){2, 1, 1}, 0, 0, pixels, ALONE),
           x ? CL_INVALID_VALUE : CL_SUCCESS);
  SAME(CODE(clCreateImage, context, CL_MEM_READ_WRITE, &format, &shape, NULL));
}

SCENARIO_IF(has_nvidia_buffers, vendors_buffers_can_lie_in_the_hosts_memory) {
  typedef cl_mem (*creator)(cl_context, cl_mem_flags, cl_bitfield, size_t, void *, cl_int *);
  const creator create = (creator)clGetExtensionFunctionAddressForPlatform(platform, "clCreateBufferNV");
  cl_kernel kernel = adder();
  SET(kernel, 1, 2u);
  for (cl_bitfield flags = 0; flags < 3; flags++) {
    cl_mem buffer = MAKE(create, context, CL_MEM_READ_WRITE, flags, MIB, NULL);
    OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, 4, "\5\0\0", ALONE));
    SET(kernel, 0, buffer);
    OK(launch(queue, kernel, 1, ALONE));
    EXPECT(first_word(buffer), 7);
  }
  SAME(CODE(create, context, CL_MEM_READ_WRITE, 3, MIB, NULL));
  SPECIFIED(CODE(create, context, CL_MEM_READ_WRITE, 4, MIB, NULL), CL_INVALID_VALUE);
}
