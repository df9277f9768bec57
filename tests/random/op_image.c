// Images of every type. `value` is the size of a pixel: four channels of one, two or four bytes.
#include "operation.h"

enum { HAS_ROWS = IMAGE_1D_ARRAY | IMAGE_2D, HAS_SLICES = IMAGE_2D_ARRAY | IMAGE_3D };

// An array of 1D images is given no pitches, since drivers disagree on which of the two parts its layers.
static Layout layout_for(Flags type) { return type & (IMAGE_2D | HAS_SLICES) ? PITCHED : PACKED; }

static size_t slice_pitch(Flags type, const Place *host) { return type & HAS_SLICES ? host->pitch[1] : 0; }

static void pick_image(Step *step) {
  pick_new(step, IMAGE);
  Flags type =
      ONE_OF(IMAGE_1D, IMAGE_1D_BUFFER, IMAGE_1D_ARRAY, IMAGE_2D, IMAGE_2D, IMAGE_2D_ARRAY, IMAGE_3D);
  size_t *size = step->size, element = step->value = ONE_OF(4, 4, 8, 16);
  if (type == IMAGE_1D_BUFFER)
    step->from.id = pick_object(BUFFER);
  else
    step->flags = ONE_OF(0, ALLOC_HOST_PTR, USE_HOST_PTR, COPY_HOST_PTR) | pick_access();
  if (step->flags & (USE_HOST_PTR | COPY_HOST_PTR)) step->from.id = pick_object(HOST);
  step->flags |= type;

  size_t pixels = (step->from.id ? object(step->from.id)->view.size[0] : pick_allocation_size()) / element;
  if (step->from.id && layout_for(type) == PITCHED) pixels /= 2;
  if (type & HAS_SLICES) pixels /= size[2] = 2 + below(3);
  if (type & (HAS_ROWS | HAS_SLICES)) pixels /= size[1] = 1 + pixels / 2048 % 2000 + below(7);
  size[0] = element * pick_length(MIN(pixels, type == IMAGE_1D_BUFFER ? 65536u : 2048u));
  if (object(step->from.id)->kind == HOST) pick_origin(step, &step->from, layout_for(type), element);
}
static void plan_image(const Step *step) {
  const Object *from = object(step->from.id);
  require(step->value && from->view.offset % step->value == 0);
  // An image owns the gaps after its last row and its last slice too.
  if (from->kind == HOST && step->from.pitch[0])
    require(region_at(&step->from, step->size).offset + step->from.pitch[1] * step->size[2] <=
            end_of(&from->view));
  Object *image = step->flags & IMAGE_1D_BUFFER ? make_view(step, IMAGE) : make_mem(step, IMAGE);
  image->element = step->value;
}
static void run_image(const Step *step) {
  Flags flags = step->flags;
  cl_image_format format = {CL_RGBA, step->value == 4   ? CL_UNSIGNED_INT8
                                     : step->value == 8 ? CL_UNSIGNED_INT16
                                                        : CL_UNSIGNED_INT32};
  cl_image_desc shape = {.image_type = flags & IMAGE_1D          ? CL_MEM_OBJECT_IMAGE1D
                                       : flags & IMAGE_1D_BUFFER ? CL_MEM_OBJECT_IMAGE1D_BUFFER
                                       : flags & IMAGE_1D_ARRAY  ? CL_MEM_OBJECT_IMAGE1D_ARRAY
                                       : flags & IMAGE_2D        ? CL_MEM_OBJECT_IMAGE2D
                                       : flags & IMAGE_2D_ARRAY  ? CL_MEM_OBJECT_IMAGE2D_ARRAY
                                                                 : CL_MEM_OBJECT_IMAGE3D,
                         .image_width = step->size[0] / step->value,
                         .image_height = flags & (IMAGE_2D | HAS_SLICES) ? step->size[1] : 0,
                         .image_depth = flags & IMAGE_3D ? step->size[2] : 0,
                         .image_row_pitch = step->from.pitch[0],
                         .image_slice_pitch = slice_pitch(flags, &step->from)};
  if (flags & (IMAGE_1D_ARRAY | IMAGE_2D_ARRAY))
    shape.image_array_size = step->size[flags & HAS_SLICES ? 2 : 1];
  if (flags & IMAGE_1D_BUFFER) shape.buffer = mem_at(&step->from);
  void *host = flags & (USE_HOST_PTR | COPY_HOST_PTR) ? address(step, &step->from) : NULL;
  handles[step->made].mem = MAKE(clCreateImage, context, flags & MEMORY_FLAGS, &format, &shape, host);
}
OPERATION(image, 6, 0)

static void pick_write_image(Step *step) { pick_places(step, IMAGE, HOST_SIDE, ONE_OF(PACKED, PITCHED)); }
static void plan_write_image(const Step *step) {
  require(!step->from.pitch[0] || layout_for(object(step->to.id)->flags) == PITCHED);
  require_host_writes(step->to.id);
  transfer(step, COPY);
}
static void run_write_image(const Step *step) {
  Id image = step->to.id;
  CL(clEnqueueWriteImage, queue_of(step), mem_at(&step->to), blocks(step), PIXELS(image, step->to.origin),
     PIXELS(image, step->size), step->from.pitch[0], slice_pitch(object(image)->flags, &step->from),
     address(step, &step->from), EVENTS_OF(step));
}
OPERATION(write_image, 4, COMMAND | MAY_BLOCK)

static void pick_read_image(Step *step) { pick_places(step, HOST_SIDE, IMAGE, ONE_OF(PACKED, PITCHED)); }
static void plan_read_image(const Step *step) {
  require(!step->to.pitch[0] || layout_for(object(step->from.id)->flags) == PITCHED);
  require_host_reads(step->from.id);
  transfer(step, COPY);
}
static void run_read_image(const Step *step) {
  Id image = step->from.id;
  CL(clEnqueueReadImage, queue_of(step), mem_at(&step->from), blocks(step), PIXELS(image, step->from.origin),
     PIXELS(image, step->size), step->to.pitch[0], slice_pitch(object(image)->flags, &step->to),
     address(step, &step->to), EVENTS_OF(step));
}
OPERATION(read_image, 4, COMMAND | MAY_BLOCK)

static void pick_copy_image(Step *step) { pick_places(step, IMAGE, IMAGE, PACKED); }
static void plan_copy_image(const Step *step) {
  require(object(step->to.id)->element == object(step->from.id)->element);
  affect(step, COPY);
}
static void run_copy_image(const Step *step) {
  Id image = step->to.id;
  CL(clEnqueueCopyImage, queue_of(step), mem_at(&step->from), mem_at(&step->to),
     PIXELS(image, step->from.origin), PIXELS(image, step->to.origin), PIXELS(image, step->size),
     EVENTS_OF(step));
}
OPERATION(copy_image, 3, COMMAND)

static void pick_buffer_to_image(Step *step) { pick_places(step, IMAGE, BUFFER, PACKED); }
static void plan_buffer_to_image(const Step *step) { affect(step, COPY); }
static void run_buffer_to_image(const Step *step) {
  Id image = step->to.id;
  CL(clEnqueueCopyBufferToImage, queue_of(step), mem_at(&step->from), mem_at(&step->to), step->from.origin[0],
     PIXELS(image, step->to.origin), PIXELS(image, step->size), EVENTS_OF(step));
}
OPERATION(buffer_to_image, 2, COMMAND)

static void pick_image_to_buffer(Step *step) { pick_places(step, BUFFER, IMAGE, PACKED); }
static void plan_image_to_buffer(const Step *step) { affect(step, COPY); }
static void run_image_to_buffer(const Step *step) {
  Id image = step->from.id;
  CL(clEnqueueCopyImageToBuffer, queue_of(step), mem_at(&step->from), mem_at(&step->to),
     PIXELS(image, step->from.origin), PIXELS(image, step->size), step->to.origin[0], EVENTS_OF(step));
}
OPERATION(image_to_buffer, 2, COMMAND)

static void pick_fill_image(Step *step) {
  pick_places(step, IMAGE, 0, PACKED);
  step->value = object(step->to.id)->element;
  step->key = 1 + below(999);
}
static void plan_fill_image(const Step *step) { affect(step, FILL); }
static void run_fill_image(const Step *step) {
  Id image = step->to.id;
  cl_uint colour[4] = {0};
  size_t width = step->value / 4;
  for (size_t i = 0; i < 4; i++) write_noise(step, (uint8_t *)&colour[i], width, i * width);
  CL(clEnqueueFillImage, queue_of(step), mem_at(&step->to), colour, PIXELS(image, step->to.origin),
     PIXELS(image, step->size), EVENTS_OF(step));
  explicit_bzero(colour, sizeof colour);
}
OPERATION(fill_image, 2, COMMAND)
