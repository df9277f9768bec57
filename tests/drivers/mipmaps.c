// Makes a server's CPU driver look like a GPU's that has mipmaps. Each level is an image of its own, which starts with
// bytes that are not zero. It reports on stderr each sampler's properties.
#include "wrap.h"

#include "claims.h"

#include <stdlib.h>

#define ORIGIN const size_t *

static struct chain {
  cl_mem levels[16];
  size_t level_axis;
} chains[64];
static size_t made;

static typeof(clGetDeviceInfo) *device_info;
static cl_int ask(cl_device_id device, cl_device_info name, size_t room, void *value, size_t *size) {
  const char *claimed = "cl_khr_mipmap_image cl_khr_mipmap_image_writes";
  if (is_about_extensions(name)) return give_extensions(device_info, device, name, "", claimed, room, value, size);
  if (name == CL_DEVICE_TYPE) return give(&(cl_device_type){CL_DEVICE_TYPE_GPU}, 8, room, value, size);
  return device_info(device, name, room, value, size);
}

static typeof(clCreateImage) *create_image;
static cl_mem create(cl_context context, cl_mem_flags flags, const cl_image_format *format,
                     const cl_image_desc *given, void *host, cl_int *code) {
  static char noise[1 << 22];
  if (given->num_mip_levels < 2) return create_image(context, flags, format, given, host, code);
  struct chain *chain = &chains[made++ % (sizeof chains / sizeof *chains)];
  cl_image_desc shape = *given;
  const cl_mem_object_type type = shape.image_type;
  chain->level_axis = type == CL_MEM_OBJECT_IMAGE1D ? 1 : type == CL_MEM_OBJECT_IMAGE2D || type == CL_MEM_OBJECT_IMAGE1D_ARRAY ? 2 : 3;
  shape.num_mip_levels = 0;
  for (cl_uint level = 0; level < given->num_mip_levels; level++) {
    chain->levels[level] = create_image(context, flags | CL_MEM_COPY_HOST_PTR, format, &shape, memset(noise, 0x55, sizeof noise), code);
    size_t *sides[] = {&shape.image_width, &shape.image_height, &shape.image_depth};
    for (size_t axis = 0; axis < 3; axis++) *sides[axis] = *sides[axis] > 1 ? *sides[axis] / 2 : *sides[axis];
  }
  // The handle must never be that of another image.
  clRetainMemObject(chain->levels[0]);
  return chain->levels[0];
}

// Replaces a mipmapped image by the level that its origin names, and copies the rest of that origin to `plain`.
static ORIGIN resolve(cl_mem *image, ORIGIN origin, size_t *plain) {
  for (const struct chain *chain = chains; chain < chains + sizeof chains / sizeof *chain; chain++) {
    if (chain->levels[0] != *image) continue;
    *image = chain->levels[origin[chain->level_axis]];
    for (size_t axis = 0; axis < 3; axis++) plain[axis] = axis == chain->level_axis ? 0 : origin[axis];
    return plain;
  }
  return origin;
}
#define RESOLVE(image, origin) origin = resolve(&image, origin, (size_t[3]){0})

static typeof(clEnqueueReadImage) *read_image;
static cl_int own_read(cl_command_queue queue, cl_mem image, cl_bool blocking, ORIGIN origin, ORIGIN region,
                       size_t row, size_t slice, void *host, WAITS) {
  RESOLVE(image, origin);
  return read_image(queue, image, blocking, origin, region, row, slice, host, count, list, event);
}

static typeof(clEnqueueWriteImage) *write_image;
static cl_int own_write(cl_command_queue queue, cl_mem image, cl_bool blocking, ORIGIN origin, ORIGIN region,
                        size_t row, size_t slice, const void *host, WAITS) {
  RESOLVE(image, origin);
  return write_image(queue, image, blocking, origin, region, row, slice, host, count, list, event);
}

static typeof(clEnqueueFillImage) *fill_image;
static cl_int own_fill(cl_command_queue queue, cl_mem image, const void *colour, ORIGIN origin, ORIGIN region, WAITS) {
  RESOLVE(image, origin);
  return fill_image(queue, image, colour, origin, region, count, list, event);
}

static typeof(clEnqueueCopyImage) *copy_image;
static cl_int own_copy(cl_command_queue queue, cl_mem from, cl_mem to, ORIGIN from_origin, ORIGIN to_origin,
                       ORIGIN region, WAITS) {
  RESOLVE(from, from_origin);
  RESOLVE(to, to_origin);
  return copy_image(queue, from, to, from_origin, to_origin, region, count, list, event);
}

static typeof(clEnqueueCopyImageToBuffer) *to_buffer;
static cl_int own_to_buffer(cl_command_queue queue, cl_mem image, cl_mem buffer, ORIGIN origin, ORIGIN region,
                            size_t offset, WAITS) {
  RESOLVE(image, origin);
  return to_buffer(queue, image, buffer, origin, region, offset, count, list, event);
}

static typeof(clEnqueueCopyBufferToImage) *from_buffer;
static cl_int own_from_buffer(cl_command_queue queue, cl_mem buffer, cl_mem image, size_t offset, ORIGIN origin,
                              ORIGIN region, WAITS) {
  RESOLVE(image, origin);
  return from_buffer(queue, buffer, image, offset, origin, region, count, list, event);
}

static typeof(clCreateSamplerWithProperties) *create_sampler;
static cl_sampler sampler(cl_context context, const cl_sampler_properties *given, cl_int *code) {
  for (; *given; given += 2) fprintf(stderr, "sampler property %lx is %lx\n", given[0], given[1]);
  return create_sampler(context, (cl_sampler_properties[]){CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE, 0}, code);
}

static void *wrap(const char *name, void *found) {
  WRAP(clGetDeviceInfo, device_info, ask);
  WRAP(clCreateImage, create_image, create);
  WRAP(clEnqueueReadImage, read_image, own_read);
  WRAP(clEnqueueWriteImage, write_image, own_write);
  WRAP(clEnqueueFillImage, fill_image, own_fill);
  WRAP(clEnqueueCopyImage, copy_image, own_copy);
  WRAP(clEnqueueCopyImageToBuffer, to_buffer, own_to_buffer);
  WRAP(clEnqueueCopyBufferToImage, from_buffer, own_from_buffer);
  WRAP(clCreateSamplerWithProperties, create_sampler, sampler);
  return found;
}
