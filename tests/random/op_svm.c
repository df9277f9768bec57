// Memory that a device names by its address: SVM, and Intel's USM.
#include "operation.h"

static void pick_allocate(Step *step) {
  pick_new(step, SVM | USM);
  step->flags = ONE_OF(SVM_COARSE, SVM_COARSE, SVM_FINE, SVM_FINE, USM_HOST, USM_SHARED, USM_DEVICE);
  step->size[0] = pick_allocation_size();
}
static void plan_allocate(const Step *step) {
  Flags flags = step->flags;
  make_storage(step, flags & SVM_COARSE   ? COARSE
                     : flags & SVM_FINE   ? FINE
                     : flags & USM_DEVICE ? DEVICE_USM
                                          : OPEN_USM);
}
static void run_allocate(const Step *step) {
  size_t size = step->size[0];
  void *bytes;
  if (step->flags & USM_HOST)
    bytes = MAKE(INTEL(HostMemAlloc), context, NULL, size, 0);
  else if (step->flags & USM_SHARED)
    bytes = MAKE(INTEL(SharedMemAlloc), context, device_ids[0], NULL, size, 0);
  else if (step->flags & USM_DEVICE)
    bytes = MAKE(INTEL(DeviceMemAlloc), context, device_ids[0], NULL, size, 0);
  else
    bytes = clSVMAlloc(
        context, CL_MEM_READ_WRITE | (step->flags & SVM_FINE ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0), size, 0);
  if (!bytes) fail("an allocation gave NULL");
  handles[step->made].bytes = bytes;
}
OPERATION(allocate, 12, 0)

static void pick_svm_copy(Step *step) {
  pick_places(step, SVM | HOST | BUFFER_MAP, SVM | HOST | BUFFER_MAP, LINEAR);
  require((object(step->to.id)->kind | object(step->from.id)->kind) & SVM);
}
static void plan_svm_copy(const Step *step) { transfer(step, COPY); }
static void run_svm_copy(const Step *step) {
  CL(clEnqueueSVMMemcpy, queue_of(step), blocks(step), address(step, &step->to), address(step, &step->from),
     step->size[0], EVENTS_OF(step));
}
OPERATION(svm_copy, 8, COMMAND | MAY_BLOCK)

static void pick_usm_copy(Step *step) {
  pick_places(step, USM | HOST, USM | HOST, LINEAR);
  require((object(step->to.id)->kind | object(step->from.id)->kind) & USM);
}
static void plan_usm_copy(const Step *step) { transfer(step, COPY); }
static void run_usm_copy(const Step *step) {
  CL(INTEL(EnqueueMemcpy), queue_of(step), blocks(step), address(step, &step->to), address(step, &step->from),
     step->size[0], EVENTS_OF(step));
}
OPERATION(usm_copy, 8, COMMAND | MAY_BLOCK)

static void pick_svm_fill(Step *step) {
  pick_places(step, SVM, 0, LINEAR);
  pick_pattern(step);
}
static void plan_svm_fill(const Step *step) { affect(step, FILL); }
static void run_svm_fill(const Step *step) {
  uint8_t pattern[128];
  write_noise(step, pattern, sizeof pattern, 0);
  CL(clEnqueueSVMMemFill, queue_of(step), address(step, &step->to), pattern, step->value, step->size[0],
     EVENTS_OF(step));
  explicit_bzero(pattern, sizeof pattern);
}
OPERATION(svm_fill, 3, COMMAND)

static void pick_usm_fill(Step *step) {
  pick_places(step, USM, 0, LINEAR);
  pick_pattern(step);
}
static void plan_usm_fill(const Step *step) { affect(step, FILL); }
static void run_usm_fill(const Step *step) {
  uint8_t pattern[128];
  write_noise(step, pattern, sizeof pattern, 0);
  CL(INTEL(EnqueueMemFill), queue_of(step), address(step, &step->to), pattern, step->value, step->size[0],
     EVENTS_OF(step));
  explicit_bzero(pattern, sizeof pattern);
}
OPERATION(usm_fill, 3, COMMAND)

static void pick_svm_migrate(Step *step) { pick_places(step, SVM, 0, LINEAR); }
static void plan_svm_migrate(const Step *step) { touch(step->to.id, &object(step->to.id)->view, WRITES); }
static void run_svm_migrate(const Step *step) {
  const void *start = address(step, &step->to);
  CL(clEnqueueSVMMigrateMem, queue_of(step), 1, &start, step->size, 0, EVENTS_OF(step));
}
OPERATION(svm_migrate, 1, COMMAND)
