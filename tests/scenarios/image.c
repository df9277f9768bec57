// Images and samplers.
#include "scenario.h"

#define XYZ(...) ((size_t[3]){__VA_ARGS__})

static const cl_image_format RGBA = {CL_RGBA, CL_UNSIGNED_INT8};

// Each type, both small and of several chunks. `sides` has an array's layers as its last axis.
static const struct shape {
  cl_mem_object_type type;
  size_t sides[3];
} SHAPES[] = {
    {CL_MEM_OBJECT_IMAGE1D, {40, 1, 1}},          {CL_MEM_OBJECT_IMAGE1D_ARRAY, {40, 5, 1}},
    {CL_MEM_OBJECT_IMAGE1D_ARRAY, {2000, 90, 1}}, {CL_MEM_OBJECT_IMAGE2D, {40, 9, 1}},
    {CL_MEM_OBJECT_IMAGE2D, {700, 300, 1}},       {CL_MEM_OBJECT_IMAGE2D_ARRAY, {9, 8, 4}},
    {CL_MEM_OBJECT_IMAGE2D_ARRAY, {400, 300, 3}}, {CL_MEM_OBJECT_IMAGE3D, {9, 8, 4}},
    {CL_MEM_OBJECT_IMAGE3D, {90, 80, 40}},
};

static bool has_slices(const struct shape *shape) {
  return shape->type != CL_MEM_OBJECT_IMAGE1D && shape->type != CL_MEM_OBJECT_IMAGE2D;
}

static cl_mem image_of(const struct shape *shape, cl_mem_flags flags, size_t row, size_t slice, void *host) {
  const size_t *sides = shape->sides,
               layers = shape->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? sides[1] : sides[2];
  cl_image_desc description = {shape->type, sides[0], sides[1], sides[2], layers, row, slice, 0, 0, {NULL}};
  return MAKE(clCreateImage, context, flags, &RGBA, &description, host);
}

static uint32_t pixels_of(cl_mem image, const size_t *sides) {
  size_t size = 4 * sides[0] * sides[1] * sides[2];
  void *pixels = calloc(1, size);
  OK(clEnqueueReadImage(queue, image, CL_TRUE, XYZ(0), sides, 0, 0, pixels, ALONE));
  uint32_t hash = digest(pixels, size);
  free(pixels);
  return hash;
}

SCENARIO_IF(has_images, images_of_every_type_are_made_written_filled_and_copied) {
  for (const struct shape *shape = SHAPES; shape < SHAPES + COUNT(SHAPES); shape++) {
    const size_t *sides = shape->sides, row = 4 * sides[0] + 64, size = 4 * sides[0] * sides[1] * sides[2];
    const size_t slice = !has_slices(shape)                           ? 0
                         : shape->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? row
                                                                      : row * (sides[1] + 1);
    const size_t inner[] = {sides[0] - 2, sides[1] - (sides[1] > 1), sides[2] - (sides[2] > 1)},
                 corner[] = {1, sides[1] > 1, sides[2] > 1};
    unsigned char *host = random_bytes(row * (sides[1] + 1) * sides[2]);
    cl_mem image = image_of(shape, CL_MEM_COPY_HOST_PTR, row, slice, host),
           copy = image_of(shape, 0, 0, 0, NULL), flat = zeroed(size);
    SAME(pixels_of(image, sides));
    OK(clEnqueueWriteImage(queue, image, CL_FALSE, corner, inner, row, slice, host + 8, ALONE));
    OK(clEnqueueFillImage(queue, copy, (cl_uint[]){1, 2, 3, 4}, XYZ(0), sides, ALONE));
    OK(clEnqueueCopyImage(queue, image, copy, XYZ(0), corner, inner, ALONE));
    SAME(pixels_of(copy, sides));
    // NVIDIA's driver refuses these for a 1D array.
    if (shape->type != CL_MEM_OBJECT_IMAGE1D_ARRAY) {
      OK(clEnqueueCopyImageToBuffer(queue, copy, flat, corner, inner, 4, ALONE));
      OK(clEnqueueCopyBufferToImage(queue, flat, image, 0, XYZ(0), sides, ALONE));
    }
    SAME(pixels_of(image, sides));
    for (cl_uint name = CL_IMAGE_WIDTH; name <= CL_IMAGE_ARRAY_SIZE; name++)
      SAME(INFO(clGetImageInfo, image, name));
    free(host);
  }
}

SCENARIO_IF(has_images, a_mapped_image_has_the_pitches_that_it_reports) {
  for (const struct shape *shape = SHAPES; shape < SHAPES + COUNT(SHAPES); shape++) {
    const size_t *sides = shape->sides, inner[] = {sides[0] - 1, sides[1], sides[2]};
    unsigned char *host = random_bytes(4 * sides[0] * sides[1] * sides[2]);
    bool uses = (shape - SHAPES) % 2;
    size_t row = 0, slice = 0;
    cl_mem image = image_of(shape, uses ? CL_MEM_USE_HOST_PTR : CL_MEM_COPY_HOST_PTR, 0, 0, host);
    unsigned char *view = MAKE(clEnqueueMapImage, queue, image, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                               XYZ(1, 0, 0), inner, &row, &slice, ALONE);
    REQUIRE(!uses || view == host + 4);
    size_t last =
        (sides[1] - 1) * (shape->type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? slice : row) + (sides[2] - 1) * slice;
    SAME(digest(view + last, 4 * inner[0]));
    view[last] ^= 0xff;
    OK(clEnqueueUnmapMemObject(queue, image, view, ALONE));
    SAME(pixels_of(image, sides));
  }
}

SCENARIO_IF(has_images, a_kernel_samples_an_image) {
  cl_kernel kernel = kernel_of(
      "kernel void k(read_only image2d_t in, sampler_t s, write_only image2d_t out) {\n"
      "  int2 at = (int2)(get_global_id(0), 2); write_imageui(out, at, read_imageui(in, s, at * 3 - 5)); }",
      "-cl-kernel-arg-info");
  unsigned char *host = random_bytes(4 * 40 * 9);
  cl_mem in = MAKE(clCreateImage2D, context, CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, &RGBA, 40, 9, 0, host);
  cl_mem out = image_of(&SHAPES[3], CL_MEM_WRITE_ONLY | CL_MEM_COPY_HOST_PTR, 0, 0, host), buffer = zeroed(4);
  cl_sampler_properties properties[] = {CL_SAMPLER_NORMALIZED_COORDS, CL_FALSE, CL_SAMPLER_ADDRESSING_MODE,
                                        CL_ADDRESS_CLAMP_TO_EDGE, 0};
  cl_sampler samplers[] = {MAKE(clCreateSampler, context, CL_FALSE, CL_ADDRESS_CLAMP, CL_FILTER_NEAREST),
                           MAKE(clCreateSamplerWithProperties, context, properties)};
  SET(kernel, 0, in);
  SET(kernel, 2, out);
  for (size_t i = 0; i < COUNT(samplers); i++) {
    SET(kernel, 1, samplers[i]);
    OK(launch(queue, kernel, 40, ALONE));
    SAME(pixels_of(out, SHAPES[3].sides));
    SAME(INFO(clGetSamplerInfo, samplers[i], CL_SAMPLER_ADDRESSING_MODE));
  }
  SPECIFIED(clSetKernelArg(kernel, 0, sizeof buffer, &buffer), CL_INVALID_MEM_OBJECT);
  SPECIFIED(clSetKernelArg(kernel, 1, sizeof in, &in), CL_INVALID_SAMPLER);
  SPECIFIED(clSetKernelArg(kernel, 0, sizeof out, &out), CL_INVALID_ARG_VALUE);
  SPECIFIED(CODE(clCreateSampler, context, CL_FALSE, 7, CL_FILTER_NEAREST), CL_INVALID_VALUE);
  free(host);
}

SCENARIO_IF(has_images, an_image_over_a_buffer_shares_its_bytes_and_rights) {
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_READ_ONLY, 400, NULL);
  cl_image_desc description = {
      .image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = 100, .buffer = buffer};
  cl_mem image = MAKE(clCreateImage, context, 0, &RGBA, &description, NULL);
  unsigned char *host = random_bytes(400);
  OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 400, host, ALONE));
  EXPECT(pixels_of(image, XYZ(100, 1, 1)), digest(host, 400));
  EXPECT(INFO(clGetImageInfo, image, CL_IMAGE_BUFFER), buffer);
  SPECIFIED(INFO(clGetMemObjectInfo, image, CL_MEM_FLAGS), CL_MEM_READ_ONLY);
  SPECIFIED(CODE(clCreateImage, context, CL_MEM_WRITE_ONLY, &RGBA, &description, NULL), CL_INVALID_VALUE);
  free(host);
}

SCENARIO_IF(has_images, image_formats_and_errors_are_the_drivers) {
  cl_image_format formats[512];
  cl_uint count = 0;
  char host[64];
  OK(clGetSupportedImageFormats(context, CL_MEM_READ_ONLY, CL_MEM_OBJECT_IMAGE2D, COUNT(formats), formats,
                                &count));
  SAME(digest(formats, count * sizeof *formats));
  cl_mem image = image_of(&SHAPES[3], 0, 0, 0, NULL);
  cl_int unlisted = CODE(clCreateImage2D, context, 0, (&(cl_image_format){CL_RGB, CL_FLOAT}), 4, 4, 0, NULL);
  // NVIDIA's driver makes it, and then cannot use it.
  SAME(unlisted ? unlisted : remote ? 0 : CL_IMAGE_FORMAT_NOT_SUPPORTED);
  SPECIFIED(CODE(clCreateImage2D, context, 0, &RGBA, (size_t)1 << 24, 4, 0, NULL), CL_INVALID_IMAGE_SIZE);
  EXPECT(CODE(clCreateImage2D, context, 0, NULL, 4, 4, 0, NULL), CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  EXPECT(clEnqueueReadImage(queue, image, CL_TRUE, XYZ(39, 0, 0), XYZ(2, 1, 1), 0, 0, host, ALONE),
         CL_INVALID_VALUE);
  SPECIFIED(clEnqueueReadImage(queue, image, CL_TRUE, XYZ(0, 0, 1), XYZ(2, 1, 1), 0, 0, host, ALONE),
            CL_INVALID_VALUE);
  SPECIFIED(clEnqueueCopyImage(queue, image, image, XYZ(0), XYZ(1, 1, 0), XYZ(2, 2, 1), ALONE),
            CL_MEM_COPY_OVERLAP);
  SPECIFIED(clEnqueueReadBuffer(queue, image, CL_TRUE, 0, 4, host, ALONE), CL_INVALID_MEM_OBJECT);
}
