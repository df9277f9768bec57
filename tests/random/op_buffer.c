// Buffers and sub-buffers, and the commands that move their bytes.
#include "operation.h"

Object *make_mem(const Step *step, Kinds kind) {
  Object *host = object(step->from.id);
  if (step->flags & USE_HOST_PTR) {
    require(!host->is_lent && is_quiet(step->from.id) && (!host->is_constant || step->flags & READ_ONLY));
    touch(step->from.id, &host->view, host->is_constant ? READS : WRITES);
    host->is_lent = true;
    return make_view(step, kind);
  }
  Object *made = make_storage(step, kind);
  if (step->flags & COPY_HOST_PTR) {
    Region contents = region_at(&step->from, step->size);
    touch(step->from.id, &contents, READS);
    add_effect((Effect){COPY, .to = made->view, .from = contents});
  }
  return made;
}

static void pick_buffer(Step *step) {
  pick_new(step, BUFFER);
  step->flags =
      ONE_OF(0, ALLOC_HOST_PTR, USE_HOST_PTR, USE_HOST_PTR, COPY_HOST_PTR, COPY_HOST_PTR | ALLOC_HOST_PTR);
  step->flags |= pick_access();
  if (step->flags & USE_HOST_PTR)
    pick_places(step, 0, HOST | SVM, LINEAR);
  else if (step->flags & COPY_HOST_PTR)
    pick_places(step, 0, HOST_SIDE, LINEAR);
  else
    step->size[0] = pick_allocation_size();
  // A buffer shares the bytes of SVM only if it starts where that does.
  if (step->flags & USE_HOST_PTR && object(step->from.id)->kind & SVM) step->from.origin[0] = 0;
  if (object(step->from.id)->is_constant)
    step->flags = (step->flags & ~(READ_WRITE | WRITE_ONLY)) | READ_ONLY;
}
static void plan_buffer(const Step *step) { make_mem(step, BUFFER); }
static void run_buffer(const Step *step) {
  void *host = step->from.id ? address(step, &step->from) : NULL;
  handles[step->made].mem = MAKE(clCreateBuffer, context, step->flags & MEMORY_FLAGS, step->size[0], host);
}
OPERATION(buffer, 20, BASIC)

static void pick_sub_buffer(Step *step) {
  step->made = unused_id();
  step->flags = SUB_BUFFER;
  pick_places(step, 0, BUFFER, LINEAR);
  step->from.origin[0] -= step->from.origin[0] % device.sub_buffer_alignment;
}
static void plan_sub_buffer(const Step *step) {
  require(!(object(step->from.id)->flags & SUB_BUFFER));
  // Where the buffer is the program's own memory, a driver may measure the alignment from its address.
  require(object(step->from.id)->view.offset % device.sub_buffer_alignment == 0);
  make_view(step, BUFFER);
}
static void run_sub_buffer(const Step *step) {
  cl_buffer_region region = {step->from.origin[0], step->size[0]};
  handles[step->made].mem =
      MAKE(clCreateSubBuffer, mem_at(&step->from), 0, CL_BUFFER_CREATE_TYPE_REGION, &region);
}
OPERATION(sub_buffer, 1, 0)

static void pick_write(Step *step) { pick_places(step, BUFFER, HOST_SIDE, LINEAR); }
static void plan_write(const Step *step) {
  require_host_writes(step->to.id);
  transfer(step, COPY);
}
static void run_write(const Step *step) {
  CL(clEnqueueWriteBuffer, queue_of(step), mem_at(&step->to), blocks(step), step->to.origin[0], step->size[0],
     address(step, &step->from), EVENTS_OF(step));
}
OPERATION(write, 6, COMMAND | MAY_BLOCK)

// A blocking write of new bytes, whose source is overwritten as soon as the call returns.
static void pick_write_new(Step *step) {
  pick_places(step, BUFFER, 0, LINEAR);
  step->key = 1 + below(999);
}
static void plan_write_new(const Step *step) {
  require_host_writes(step->to.id);
  affect(step, FILL);
}
static void run_write_new(const Step *step) {
  uint8_t *bytes = malloc(step->size[0]);
  if (!bytes) fail("malloc failed");
  write_noise(step, bytes, step->size[0], 0);
  CL(clEnqueueWriteBuffer, queue_of(step), mem_at(&step->to), CL_TRUE, step->to.origin[0], step->size[0],
     bytes, EVENTS_OF(step));
  explicit_bzero(bytes, step->size[0]);
  free(bytes);
}
OPERATION(write_new, 8, COMMAND | BLOCKS)

static void pick_read(Step *step) { pick_places(step, HOST_SIDE, BUFFER, LINEAR); }
static void plan_read(const Step *step) {
  require_host_reads(step->from.id);
  transfer(step, COPY);
}
static void run_read(const Step *step) {
  CL(clEnqueueReadBuffer, queue_of(step), mem_at(&step->from), blocks(step), step->from.origin[0],
     step->size[0], address(step, &step->to), EVENTS_OF(step));
}
OPERATION(read, 6, COMMAND | MAY_BLOCK)

static void pick_copy(Step *step) { pick_places(step, BUFFER, BUFFER, LINEAR); }
static void plan_copy(const Step *step) { affect(step, COPY); }
static void run_copy(const Step *step) {
  CL(clEnqueueCopyBuffer, queue_of(step), mem_at(&step->from), mem_at(&step->to), step->from.origin[0],
     step->to.origin[0], step->size[0], EVENTS_OF(step));
}
OPERATION(copy, 5, COMMAND)

static void pick_fill(Step *step) {
  pick_places(step, BUFFER, 0, LINEAR);
  pick_pattern(step);
}
static void plan_fill(const Step *step) {
  // The program's own memory must be aligned for the type that is stored in it.
  require(step->value && object(step->to.id)->view.offset % step->value == 0);
  affect(step, FILL);
}
static void run_fill(const Step *step) {
  uint8_t pattern[128];
  write_noise(step, pattern, sizeof pattern, 0);
  CL(clEnqueueFillBuffer, queue_of(step), mem_at(&step->to), pattern, step->value, step->to.origin[0],
     step->size[0], EVENTS_OF(step));
  explicit_bzero(pattern, sizeof pattern);
}
OPERATION(fill, 3, COMMAND)

static void pick_migrate(Step *step) {
  step->to.id = pick_object(MEM);
  step->flags = some_of(TO_HOST, 2) | some_of(CONTENT_UNDEFINED, 6);
}
static void plan_migrate(const Step *step) {
  const Region *all = &object(step->to.id)->view;
  touch(step->to.id, all, WRITES);
  if (step->flags & CONTENT_UNDEFINED) add_effect((Effect){FORGET, .to = *all});
}
static void run_migrate(const Step *step) {
  cl_mem_migration_flags flags =
      (step->flags & TO_HOST ? CL_MIGRATE_MEM_OBJECT_HOST : 0) |
      (step->flags & CONTENT_UNDEFINED ? CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED : 0);
  CL(clEnqueueMigrateMemObjects, queue_of(step), 1, &handles[step->to.id].mem, flags, EVENTS_OF(step));
}
OPERATION(migrate, 1, COMMAND)
