// Reads any memory of the device into new pages with a blocking call, and compares them with the model.
#include "operation.h"

static void pick_verify(Step *step) { pick_places(step, 0, MEM | COARSE | DEVICE_USM, LINEAR); }
static void plan_verify(const Step *step) {
  require_host_reads(step->from.id);
  affect(step, EXPECT);
}
static void run_verify(const Step *step) {
  const Place *from = &step->from;
  size_t size = volume(step->size);
  uint8_t *bytes = new_pages(size);
  Kinds kind = object(from->id)->kind;
  if (kind == BUFFER)
    CL(clEnqueueReadBuffer, queue_of(step), mem_at(from), CL_TRUE, from->origin[0], size, bytes,
       EVENTS_OF(step));
  else if (kind == IMAGE)
    CL(clEnqueueReadImage, queue_of(step), mem_at(from), CL_TRUE, PIXELS(from->id, from->origin),
       PIXELS(from->id, step->size), 0, 0, bytes, EVENTS_OF(step));
  else if (kind == COARSE)
    CL(clEnqueueSVMMemcpy, queue_of(step), CL_TRUE, bytes, address(step, from), size, EVENTS_OF(step));
  else
    CL(INTEL(EnqueueMemcpy), queue_of(step), CL_TRUE, bytes, address(step, from), size, EVENTS_OF(step));
  compare(step, bytes, size, 0);
  free_pages(bytes, size);
}
OPERATION(verify, 3, COMMAND | BLOCKS)
