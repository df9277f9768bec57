// Rectangles of buffers.
#include "operation.h"

static void pick_write_rect(Step *step) { pick_places(step, BUFFER, HOST_SIDE, PITCHED); }
static void plan_write_rect(const Step *step) {
  require_host_writes(step->to.id);
  transfer(step, COPY);
}
static void run_write_rect(const Step *step) {
  const Place *to = &step->to, *from = &step->from;
  CL(clEnqueueWriteBufferRect, queue_of(step), mem_at(to), blocks(step), to->origin, from->origin, step->size,
     to->pitch[0], to->pitch[1], from->pitch[0], from->pitch[1], handles[from->id].bytes, EVENTS_OF(step));
}
OPERATION(write_rect, 2, COMMAND | MAY_BLOCK)

static void pick_read_rect(Step *step) { pick_places(step, HOST_SIDE, BUFFER, PITCHED); }
static void plan_read_rect(const Step *step) {
  require_host_reads(step->from.id);
  transfer(step, COPY);
}
static void run_read_rect(const Step *step) {
  const Place *to = &step->to, *from = &step->from;
  CL(clEnqueueReadBufferRect, queue_of(step), mem_at(from), blocks(step), from->origin, to->origin,
     step->size, from->pitch[0], from->pitch[1], to->pitch[0], to->pitch[1], handles[to->id].bytes,
     EVENTS_OF(step));
}
OPERATION(read_rect, 2, COMMAND | MAY_BLOCK)

// Whether a rectangle stays within its rows and slices, as the specification's test for overlap assumes.
static bool is_aligned_with_rows(const Place *place, const size_t size[3]) {
  return place->origin[0] + size[0] <= place->pitch[0] &&
         (place->origin[1] + size[1]) * place->pitch[0] <= place->pitch[1];
}

static void pick_copy_rect(Step *step) {
  pick_places(step, BUFFER, BUFFER, PITCHED);
  if (step->to.id != step->from.id) return;
  step->to = step->from;
  step->to.origin[2] = below(12);
}
static void plan_copy_rect(const Step *step) {
  // Within one buffer, both sides must have the same pitches.
  if (object(step->to.id)->view.storage == object(step->from.id)->view.storage) {
    require(!memcmp(step->to.pitch, step->from.pitch, sizeof step->to.pitch));
    require(is_aligned_with_rows(&step->to, step->size) && is_aligned_with_rows(&step->from, step->size));
  }
  affect(step, COPY);
}
static void run_copy_rect(const Step *step) {
  const Place *to = &step->to, *from = &step->from;
  CL(clEnqueueCopyBufferRect, queue_of(step), mem_at(from), mem_at(to), from->origin, to->origin, step->size,
     from->pitch[0], from->pitch[1], to->pitch[0], to->pitch[1], EVENTS_OF(step));
}
OPERATION(copy_rect, 2, COMMAND)
