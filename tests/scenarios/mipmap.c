// Mipmapped images.
#include "scenario.h"

enum { LEVELS = 4, LAYERS = 3 };

static const cl_image_format FORMAT = {CL_RGBA, CL_UNSIGNED_INT8};

// Each type, with how many of its axes are halved and which number of an origin is the level.
static const struct type {
  cl_mem_object_type type;
  size_t halved, level_axis, sides[3];
} TYPES[] = {{CL_MEM_OBJECT_IMAGE1D, 1, 1, {100, 1, 1}},
             {CL_MEM_OBJECT_IMAGE1D_ARRAY, 1, 2, {37, LAYERS, 1}},
             {CL_MEM_OBJECT_IMAGE2D, 2, 2, {700, 501, 1}},
             {CL_MEM_OBJECT_IMAGE2D_ARRAY, 2, 3, {20, 3, LAYERS}},
             {CL_MEM_OBJECT_IMAGE3D, 3, 3, {16, 9, 5}}};

typedef struct {
  size_t origin[4], region[3], pixels;
} Level;

static bool has_mipmaps(void) { return has_extension("cl_khr_mipmap_image"); }

static cl_image_desc shape_of(const struct type *type) {
  return (cl_image_desc){type->type, type->sides[0], type->halved > 1 ? type->sides[1] : 0,
                         type->halved > 2 ? type->sides[2] : 0, LAYERS, .num_mip_levels = LEVELS};
}

static cl_mem image_of(const struct type *type) {
  const cl_image_desc shape = shape_of(type);
  return MAKE(clCreateImage, context, 0, &FORMAT, &shape, NULL);
}

static Level level_of(const struct type *type, size_t number) {
  Level level = {.pixels = 1};
  level.origin[type->level_axis] = number;
  for (size_t axis = 0; axis < 3; axis++)
    level.pixels *= level.region[axis] = (type->sides[axis] >> (axis < type->halved ? number : 0)) ?: 1;
  return level;
}

static void check_level(cl_mem image, Level level, const cl_uint *wanted) {
  static cl_uint got[MIB];
  OK(clEnqueueReadImage(queue, image, CL_TRUE, level.origin, level.region, 0, 0, got, ALONE));
  REQUIRE(!memcmp(got, wanted, level.pixels * 4));
}

SCENARIO_IF(has_mipmaps, mipmaps_and_their_samplers_are_made_and_checked) {
  const size_t pixel[] = {1, 1, 1};
  cl_uint colour[4] = {0};
  for (const struct type *type = TYPES; type < TYPES + COUNT(TYPES); type++) {
    cl_mem image = image_of(type);
    SAME(INFO(clGetImageInfo, image, CL_IMAGE_NUM_MIP_LEVELS));
    SAME(INFO(clGetMemObjectInfo, image, CL_MEM_SIZE));
    const Level last = level_of(type, LEVELS - 1), beyond = level_of(type, LEVELS);
    OK(clEnqueueFillImage(queue, image, colour, last.origin, last.region, ALONE));
    OK(clEnqueueCopyImage(queue, image, image, level_of(type, 0).origin, last.origin, last.region, ALONE));
    OK(clEnqueueReadImage(queue, image, CL_TRUE, last.origin, pixel, 0, 0, colour, ALONE));
    EXPECT(clEnqueueFillImage(queue, image, colour, beyond.origin, pixel, ALONE), CL_INVALID_MIP_LEVEL);
    SPECIFIED(clEnqueueFillImage(queue, image, colour, last.origin, type->sides, ALONE), CL_INVALID_VALUE);
    cl_image_desc shape = shape_of(type);
    SPECIFIED(CODE(clCreateImage, context, CL_MEM_COPY_HOST_PTR, &FORMAT, &shape, colour), CL_INVALID_IMAGE_DESCRIPTOR);
    shape.num_mip_levels = 11;
    SPECIFIED(CODE(clCreateImage, context, 0, &FORMAT, &shape, NULL), CL_INVALID_IMAGE_DESCRIPTOR);
  }
  // The levels of detail are the bits of 1.0 and 2.0.
  cl_sampler_properties given[] = {CL_SAMPLER_MIP_FILTER_MODE_KHR, CL_FILTER_LINEAR, CL_SAMPLER_LOD_MIN_KHR, 0x3f800000,
                                   CL_SAMPLER_LOD_MAX_KHR, 0x40000000, 0};
  cl_sampler sampler = MAKE(clCreateSamplerWithProperties, context, given),
             plain = MAKE(clCreateSamplerWithProperties, context, NULL);
  for (size_t i = 0; given[i]; i += 2) {
    EXPECT(INFO(clGetSamplerInfo, sampler, (cl_uint)given[i]), given[i + 1]);
    SAME(INFO(clGetSamplerInfo, plain, (cl_uint)given[i]));
  }
  given[1] = 7;
  SPECIFIED(CODE(clCreateSamplerWithProperties, context, given), CL_INVALID_VALUE);
  cl_kernel kernel = kernel_of(
      "#pragma OPENCL EXTENSION cl_khr_mipmap_image : enable\n"
      "#pragma OPENCL EXTENSION cl_khr_mipmap_image_writes : enable\n"
      "kernel void k(read_only image2d_t from, sampler_t sampler, write_only image2d_t to) {\n"
      "#ifdef cl_khr_mipmap_image_writes\n"
      "  write_imageui(to, (int2)(0), 2, read_imageui(from, sampler, (float2)(0), 1.0f));\n"
      "#endif\n"
      "}", "-cl-std=CL3.0");
  SET(kernel, 0, image_of(&TYPES[2]));
  SET(kernel, 1, sampler);
  SET(kernel, 2, image_of(&TYPES[2]));
  OK(launch(queue, kernel, 1, ALONE));
  OK(clFinish(queue));
}

// Each round gives every level of every type of image new pixels, in one of several ways, and checks them after the pause.
PROGRAM(change_mipmaps_in_rounds) {
  static cl_uint blank[MIB];
  const cl_uint *pixels = (cl_uint *)random_bytes(4 * MIB);
  cl_mem images[COUNT(TYPES)], buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4 * MIB, (void *)pixels);
  for (size_t i = 0; i < COUNT(TYPES); i++) {
    images[i] = image_of(&TYPES[i]);
    for (size_t number = 0; number < LEVELS; number++) check_level(images[i], level_of(&TYPES[i], number), blank);
  }
  for (long round = 0; round < parameter; round++) {
    for (size_t i = 0; i < COUNT(TYPES) * LEVELS; i++) {
      const Level level = level_of(&TYPES[i / LEVELS], i % LEVELS);
      cl_mem image = images[i / LEVELS];
      size_t row, slice;
      if (round % 3 == 0) OK(clEnqueueWriteImage(queue, image, CL_FALSE, level.origin, level.region, 0, 0, pixels + round + i, ALONE));
      if (round % 3 == 1) OK(clEnqueueCopyBufferToImage(queue, buffer, image, 4 * (round + i), level.origin, level.region, ALONE));
      if (round % 3 != 2) continue;
      void *mapped = MAKE(clEnqueueMapImage, queue, image, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, level.origin, level.region, &row, &slice, ALONE);
      REQUIRE(row == 4 * level.region[0] && !memcmp(mapped, pixels + round - 1 + i, 4 * level.pixels));
      OK(clEnqueueUnmapMemObject(queue, image, memcpy(mapped, pixels + round + i, 4 * level.pixels), ALONE));
    }
    OK(clFinish(queue));
    pause_at("round");
    for (size_t i = 0; i < COUNT(TYPES) * LEVELS; i++)
      check_level(images[i / LEVELS], level_of(&TYPES[i / LEVELS], i % LEVELS), pixels + round + i);
  }
  const Level second = level_of(&TYPES[4], 1), third = level_of(&TYPES[4], 2);
  OK(clEnqueueFillImage(queue, images[4], (cl_uint[]){1, 2, 3, 4}, second.origin, second.region, ALONE));
  OK(clEnqueueCopyImage(queue, images[4], images[4], second.origin, third.origin, third.region, ALONE));
  OK(clEnqueueCopyImageToBuffer(queue, images[4], buffer, third.origin, third.region, 0, ALONE));
  EXPECT(first_word(buffer), 0x04030201);
}
