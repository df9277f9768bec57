// Intel's accelerators, and the built-in kernels for motion estimation.
#include "scenario.h"

#include "command_buffer.h"

#define INTEL(name) ((cl##name##INTEL_fn)clGetExtensionFunctionAddressForPlatform(platform, "cl" #name "INTEL"))

static const size_t FRAME[] = {32, 32};

static bool has_accelerators(void) { return has_extension("cl_intel_accelerator"); }
static bool has_estimation(void) { return has_extension("cl_intel_advanced_motion_estimation"); }

static cl_accelerator_intel accelerator_of(cl_uint blocks, cl_uint subpixels) {
  // Intel's driver goes on reading it.
  static cl_motion_estimation_desc_intel kept[64], *next = kept;
  *next = (cl_motion_estimation_desc_intel){.mb_block_type = blocks, .subpixel_mode = subpixels};
  return MAKE(INTEL(CreateAccelerator), context, 0, sizeof *next, next++);
}

static cl_kernel built_in(const char *name) {
  return MAKE(clCreateKernel, MAKE(clCreateProgramWithBuiltInKernels, context, 1, &device, name), name);
}

static cl_mem frame(cl_channel_type type, int value) {
  unsigned char pixels[32 * 32];
  const cl_image_desc shape = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 32, .image_height = 32};
  return MAKE(clCreateImage, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_R, type}, &shape,
              memset(pixels, value, sizeof pixels));
}

static cl_kernel estimator(cl_accelerator_intel accelerator, cl_channel_type type, cl_mem vectors) {
  cl_kernel kernel = built_in("block_motion_estimate_intel");
  SET(kernel, 0, accelerator);
  SET(kernel, 1, frame(type, 5));
  SET(kernel, 2, frame(type, 6));
  SET(kernel, 3, (cl_mem)NULL);
  SET(kernel, 4, vectors);
  SET(kernel, 5, (cl_mem)NULL);
  return kernel;
}

static cl_int estimate(cl_kernel kernel, cl_uint waits, const cl_event *list) {
  return clEnqueueNDRangeKernel(queue, kernel, 2, NULL, FRAME, NULL, waits, list, NULL);
}

SCENARIO_IF(has_accelerators, an_accelerator_describes_itself) {
  cl_motion_estimation_desc_intel given = {CL_ME_MB_TYPE_8x8_INTEL, CL_ME_SUBPIXEL_MODE_QPEL_INTEL, 0, 0}, got;
  cl_accelerator_intel accelerator = accelerator_of(given.mb_block_type, given.subpixel_mode);
  OK(INTEL(GetAcceleratorInfo)(accelerator, CL_ACCELERATOR_DESCRIPTOR_INTEL, sizeof got, &got, NULL));
  REQUIRE(!memcmp(&got, &given, sizeof got));
  EXPECT(INFO(INTEL(GetAcceleratorInfo), accelerator, CL_ACCELERATOR_CONTEXT_INTEL), context);
  EXPECT(INFO(INTEL(GetAcceleratorInfo), accelerator, CL_ACCELERATOR_TYPE_INTEL), 0);
  OK(INTEL(RetainAccelerator)(accelerator));
  EXPECT(INFO(INTEL(GetAcceleratorInfo), accelerator, CL_ACCELERATOR_REFERENCE_COUNT_INTEL), 2);
  SAME(INTEL(GetAcceleratorInfo)(accelerator, CL_ACCELERATOR_DESCRIPTOR_INTEL, 4, &got, NULL));
  SAME(INTEL(GetAcceleratorInfo)(accelerator, 0x7777, sizeof got, &got, NULL));
  for (int count = 2; count; count--) OK(INTEL(ReleaseAccelerator)(accelerator));
  SPECIFIED(INTEL(RetainAccelerator)(accelerator), CL_INVALID_ACCELERATOR_INTEL);
  EXPECT(INTEL(ReleaseAccelerator)((cl_accelerator_intel)queue), CL_INVALID_ACCELERATOR_INTEL);
  EXPECT(CODE(INTEL(CreateAccelerator), NULL, 0, sizeof given, &given), CL_INVALID_CONTEXT);
  EXPECT(CODE(INTEL(CreateAccelerator), context, 7, sizeof given, &given), CL_INVALID_ACCELERATOR_TYPE_INTEL);
  EXPECT(CODE(INTEL(CreateAccelerator), context, 0, 4, &given), CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL);
  EXPECT(CODE(INTEL(CreateAccelerator), context, 0, sizeof given, NULL), CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL);
  given.mb_block_type = 9;
  EXPECT(CODE(INTEL(CreateAccelerator), context, 0, sizeof given, &given), CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL);
}

SCENARIO_IF(has_estimation, an_accelerators_kernels_are_checked_by_the_driver) {
  const cl_device_info queries[] = {CL_DEVICE_ME_VERSION_INTEL, CL_DEVICE_AVC_ME_VERSION_INTEL,
                                    CL_DEVICE_AVC_ME_SUPPORTS_TEXTURE_SAMPLER_USE_INTEL,
                                    CL_DEVICE_AVC_ME_SUPPORTS_PREEMPTION_INTEL};
  for (size_t i = 0; i < COUNT(queries); i++) SAME(INFO(clGetDeviceInfo, device, queries[i]));
  cl_accelerator_intel coarse = accelerator_of(CL_ME_MB_TYPE_16x16_INTEL, 0), fine = accelerator_of(CL_ME_MB_TYPE_4x4_INTEL, 0);
  cl_kernel kernel = estimator(coarse, CL_UNORM_INT8, zeroed(16)), other = estimator(fine, CL_UNORM_INT8, zeroed(256));
  OK(estimate(other, 0, NULL));
  // Directly, the other kernel's arguments would be used unless these were set again.
  kernel = remote ? kernel : estimator(coarse, CL_UNORM_INT8, zeroed(16));
  OK(estimate(kernel, 0, NULL));
  SET(kernel, 0, fine);
  EXPECT(estimate(kernel, 0, NULL), CL_INVALID_BUFFER_SIZE);
  SAME(estimate(estimator(coarse, CL_UNSIGNED_INT8, zeroed(16)), 0, NULL));
  SAME(clEnqueueNDRangeKernel(queue, estimator(coarse, CL_UNORM_INT8, zeroed(16)), 1, NULL, FRAME, NULL, ALONE));
  SPECIFIED(clSetKernelArg(kernel, 0, sizeof queue, &queue), CL_INVALID_ACCELERATOR_INTEL);
  SAME(clSetKernelArg(kernel, 0, 4, &fine));

  cl_kernel advanced = built_in("block_advanced_motion_estimate_check_intel");
  SET(advanced, 0, coarse);
  for (cl_uint index = 1; index < 3; index++) SET(advanced, index, frame(CL_UNORM_INT8, 0));
  for (cl_uint index = 3; index < 7; index++) SET(advanced, index, 0u);
  for (cl_uint index = 7; index < 15; index++) SET(advanced, index, zeroed(4 * KIB));
  OK(estimate(advanced, 0, NULL));
  SET(advanced, 4, 77u);
  SAME(estimate(advanced, 0, NULL));
  SAME(INFO(clGetKernelInfo, built_in("block_advanced_motion_estimate_bidirectional_check_intel"), CL_KERNEL_NUM_ARGS));
  OK(clFinish(queue));
}

// For tests/drivers/estimator.c. In each round, a launch is held across the pause and its accelerator is released.
PROGRAM(estimate_motion_in_rounds) {
  cl_mem vectors = zeroed(8), held_vectors = zeroed(8), residuals = zeroed(4);
  cl_kernel kernel = estimator(accelerator_of(1, 2), CL_UNSIGNED_INT8, vectors);
  SET(kernel, 3, MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4, (cl_short[]){0, 9}));
  SET(kernel, 5, residuals);
  for (long round = 0; round < parameter; round++) {
    cl_short got[4];
    cl_event gate = MAKE(clCreateUserEvent, context);
    cl_accelerator_intel passing = accelerator_of(2, round % 2);
    OK(estimate(estimator(passing, CL_UNSIGNED_INT8, held_vectors), 1, &gate));
    OK(INTEL(ReleaseAccelerator)(passing));
    pause_at("round");
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(estimate(kernel, 0, NULL));
    OK(clEnqueueReadBuffer(queue, vectors, CL_TRUE, 0, sizeof got, got, ALONE));
    REQUIRE(got[0] == 1 && got[1] == 2 && got[2] == 5 && got[3] == 6 && first_word(residuals) == 9);
    EXPECT(first_word(held_vectors), 2 + (round % 2 << 16));
  }
  SET(kernel, 4, zeroed(4));
  EXPECT(estimate(kernel, 0, NULL), CL_INVALID_BUFFER_SIZE);
}

// The driver refuses the launch only once the gate has opened.
PROGRAM(replay_a_launch_that_is_refused_late) {
  cl_mem small = zeroed(4);
  cl_kernel kernel = estimator(accelerator_of(1, 2), CL_UNSIGNED_INT8, small);
  Commands commands = MAKE(create_commands, 1, &queue, NULL);
  OK(record_launch(commands, NULL, NULL, kernel, 2, NULL, (size_t[]){16, 16}, NULL, UNNAMED));
  OK(record_fill(commands, NULL, NULL, small, &(cl_uint){1}, 4, 0, 4, UNNAMED));
  OK(finalize_commands(commands));
  cl_event gate = MAKE(clCreateUserEvent, context), replay;
  OK(enqueue_commands(0, NULL, commands, 1, &gate, &replay));
  OK(clFlush(queue));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT(clWaitForEvents(1, &replay), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT(clFinish(queue), CL_INVALID_BUFFER_SIZE);
  EXPECT(first_word(small), 0);
}
