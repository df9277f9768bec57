// Kernels on buffers, SVM, USM and images, and the pointers that they find stored in memory.
#include "operation.h"

#include "../scenarios/command_buffer.h"

enum { MIXER, POINTER_STORER, IMAGE_READER, IMAGE_WRITER, KERNELS };

static const char *const names[KERNELS] = {"mix_bytes", "store_pointer", "read_pixels", "write_pixels"};

static const char *source =
    "#define SHARE(count) ((count + get_num_groups(0) - 1) / get_num_groups(0))\n"
    "#define EACH(i, count) for (ulong i = SHARE(count) * get_group_id(0) + get_local_id(0), \\\n"
    "    end = min((ulong)(SHARE(count) * (get_group_id(0) + 1)), count); i < end; i += get_local_size(0))\n"
    "kernel void mix_bytes(global uchar *to, ulong to_at, global uchar *from, ulong from_at, ulong size,\n"
    "                ulong key, ulong accumulates, ulong stored, ulong delay) {\n"
    "  for (volatile ulong turn = 0; turn < delay; turn++) {}\n"
    "  if (stored & 1) to = (global uchar *)*(global ulong *)to;\n"
    "  if (stored & 2) from = (global uchar *)*(global ulong *)from;\n"
    "  EACH(i, size) to[to_at + i] = (accumulates ? 3 * to[to_at + i] : 0) + from[from_at + i] + key;\n"
    "}\n"
    "kernel void store_pointer(global ulong *to, ulong to_at, global uchar *target) {\n"
    "  if (get_global_id(0) == 0) to[to_at / 8] = (ulong)target;\n"
    "}\n"
    "#ifdef __IMAGE_SUPPORT__\n"
    "#define PIXEL (int2)(x + i % width, y + i / width)\n"
    "kernel void read_pixels(read_only image2d_t image, ulong x, ulong y, ulong width, ulong count,\n"
    "                        global uchar *bytes, ulong at) {\n"
    "  EACH(i, count) vstore4(convert_uchar4(read_imageui(image, PIXEL)), i, bytes + at);\n"
    "}\n"
    "kernel void write_pixels(write_only image2d_t image, ulong x, ulong y, ulong width, ulong count,\n"
    "                         global uchar *bytes, ulong at) {\n"
    "  EACH(i, count) write_imageui(image, PIXEL, convert_uint4(vload4(i, bytes + at)));\n"
    "}\n"
    "#endif\n";

static cl_program program;
// Each thread has kernels of its own, which keep their arguments from one launch to the next.
static cl_kernel kept[MAX_THREADS][KERNELS];

void build_kernels(void) {
  program = MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
  CL(clBuildProgram, program, 0, NULL, NULL, NULL, NULL);
}

static cl_kernel kernel_for(const Step *step, int which) {
  cl_kernel *kernel = &kept[step->thread][which];
  if (step->flags & NEW_KERNEL) return MAKE(clCreateKernel, program, names[which]);
  return *kernel ? *kernel : (*kernel = MAKE(clCreateKernel, program, names[which]));
}

static void set_number(cl_kernel kernel, cl_uint index, cl_ulong number) {
  CL(clSetKernelArg, kernel, index, sizeof number, &number);
}

static void set_memory(cl_kernel kernel, cl_uint index, Id id) {
  const Object *in = object(id);
  uint8_t *bytes = handles[id].bytes;
  if (in->kind == STORED_POINTER) {
    bytes = handles[in->view.storage].bytes + in->view.offset;
    in = object(in->view.storage);
  }
  if (in->kind & MEM)
    CL(clSetKernelArg, kernel, index, sizeof(cl_mem), &handles[id].mem);
  else if (in->kind & SVM)
    CL(clSetKernelArgSVMPointer, kernel, index, bytes);
  else
    CL(INTEL(SetKernelArgMemPointer), kernel, index, bytes);
}

// Every launch has one shape, since a CPU driver compiles a kernel again for each.
static const size_t items = 32, group = 4;

// Runs the mixer in a command buffer, before or after a launch that mixes no bytes.
static void launch_recorded(const Step *step, cl_kernel mixer) {
  Commands commands = MAKE(create_commands, 1, &(cl_command_queue){queue_of(step)}, NULL);
  for (uint32_t turn = 0; turn < 2; turn++) {
    set_number(mixer, 4, turn == step->key / 4 % 2 ? step->size[0] : 0);
    CL(record_launch, commands, NULL, NULL, mixer, 1, NULL, &items, &group, UNNAMED);
  }
  CL(finalize_commands, commands);
  CL(enqueue_commands, 0, NULL, commands, EVENTS_OF(step));
  CL(release_commands, commands);
}

static void launch(const Step *step, cl_kernel kernel, bool is_recorded) {
  if (is_recorded)
    launch_recorded(step, kernel);
  else
    CL(clEnqueueNDRangeKernel, queue_of(step), kernel, 1, NULL, &items, &group, EVENTS_OF(step));
  if (step->flags & NEW_KERNEL) CL(clReleaseKernel, kernel);
}

// Sets each byte of `to` from the byte of `from` and the key, and with ACCUMULATE from its own value too.
static void pick_kernel(Step *step) {
  Kinds kinds = BUFFER | SVM | USM | STORED_POINTER;
  pick_places(step, kinds, kinds, LINEAR);
  step->key = 1 + below(255);
  step->flags = some_of(ACCUMULATE, 3) | some_of(SLOW | NEW_KERNEL, 5);
  // A kernel that was kept would go on naming memory that has been freed.
  Kinds reached = object(object(step->to.id)->target)->kind | object(object(step->from.id)->target)->kind;
  if (reached) step->flags |= NEW_KERNEL;
  if (reached & USM) step->flags |= ONE_OF(LISTS_USM, INDIRECT_ACCESS);
}

// Claims a stored pointer, and returns what it points to. Any other object stands for itself.
static Id follow(const Step *step, Id id) {
  const Object *pointer = object(id);
  if (pointer->kind != STORED_POINTER) return id;
  require(step->flags & NEW_KERNEL);
  use(pointer->view.storage);
  use(pointer->target);
  touch(pointer->view.storage, &pointer->view, READS);
  model.claims[model.claim_count - 1].through = id;
  return pointer->target;
}

static void plan_kernel(const Step *step) {
  Step direct = *step;
  direct.to.id = follow(step, step->to.id);
  direct.from.id = follow(step, step->from.id);
  Region written = region_at(&direct.to, step->size);
  require(direct.to.id == step->to.id || !overlap(&written, &object(step->to.id)->view));
  require(direct.from.id == step->from.id || !overlap(&written, &object(step->from.id)->view));
  require(!(object(direct.to.id)->flags & (step->flags & ACCUMULATE ? READ_ONLY | WRITE_ONLY : READ_ONLY)));
  require(!(object(direct.from.id)->flags & WRITE_ONLY));
  affect(&direct, step->flags & ACCUMULATE ? MIX_IN : MIX);
}

// Tells the driver of the memory that a launch reaches only through stored pointers.
static void declare_targets(const Step *step, cl_kernel kernel, Kinds kinds, cl_kernel_exec_info list) {
  const Id targets[] = {object(step->to.id)->target, object(step->from.id)->target};
  void *pointers[2];
  size_t count = 0;
  for (int i = 0; i < 2; i++)
    if (object(targets[i])->kind & kinds) pointers[count++] = handles[targets[i]].bytes;
  if (count && kinds == USM && step->flags & INDIRECT_ACCESS) {
    const cl_kernel_exec_info each[] = {CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL,
                                        CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL,
                                        CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL};
    for (int i = 0; i < 3; i++)
      CL(clSetKernelExecInfo, kernel, each[i], sizeof(cl_bool), &(cl_bool){CL_TRUE});
  } else if (count) {
    CL(clSetKernelExecInfo, kernel, list, count * sizeof *pointers, pointers);
  }
}

static void run_kernel(const Step *step) {
  cl_kernel kernel = kernel_for(step, MIXER);
  set_memory(kernel, 0, step->to.id);
  set_number(kernel, 1, step->to.origin[0]);
  set_memory(kernel, 2, step->from.id);
  set_number(kernel, 3, step->from.origin[0]);
  set_number(kernel, 4, step->size[0]);
  set_number(kernel, 5, step->key);
  set_number(kernel, 6, step->flags & ACCUMULATE);
  set_number(kernel, 7, !!object(step->to.id)->target + 2 * !!object(step->from.id)->target);
  set_number(kernel, 8, step->flags & SLOW ? 10000 : 0);
  declare_targets(step, kernel, SVM, CL_KERNEL_EXEC_INFO_SVM_PTRS);
  declare_targets(step, kernel, USM, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL);
  launch(step, kernel, device.has_command_buffers && step->key % 4 == 1);
}
OPERATION(kernel, 10, COMMAND)

static void pick_pointer(Step *step, Kinds holders) {
  pick_new(step, STORED_POINTER);
  step->to.id = pick_object(holders);
  step->size[0] = sizeof(cl_ulong);
  pick_origin(step, &step->to, LINEAR, sizeof(cl_ulong));
  step->from.id = pick_object(SVM | USM);
}

// The host stores the address of `from` in `to`.
static void pick_store_pointer(Step *step) { pick_pointer(step, FINE | OPEN_USM | SVM_MAP); }
static void plan_store_pointer(const Step *step) {
  Object *pointer = make(step->made, STORED_POINTER, 0);
  pointer->view = region_at(&step->to, step->size);
  pointer->target = step->from.id;
  pointer->node = now->action;
  require(pointer->view.offset % sizeof(cl_ulong) == 0);
  touch(step->from.id, &object(step->from.id)->view, KEEPS);
  affect(step, FORGET);
}
static void run_store_pointer(const Step *step) {
  cl_ulong target = (uintptr_t)handles[step->from.id].bytes;
  memcpy(address(step, &step->to), &target, sizeof target);
}
OPERATION(store_pointer, 2, 0)

// A kernel does the same.
static void pick_kernel_stores_pointer(Step *step) { pick_pointer(step, SVM | USM); }
static void plan_kernel_stores_pointer(const Step *step) {
  plan_store_pointer(step);
  touch(step->from.id, &object(step->from.id)->view, READS);
}
static void run_kernel_stores_pointer(const Step *step) {
  cl_kernel kernel = kernel_for(step, POINTER_STORER);
  set_memory(kernel, 0, step->to.id);
  set_number(kernel, 1, step->to.origin[0]);
  set_memory(kernel, 2, step->from.id);
  launch(step, kernel, false);
}
OPERATION(kernel_stores_pointer, 1, COMMAND)

// A kernel copies pixels from a 2D image, or into one.
static void pick_image_kernel(Step *step) {
  if (one_in(2))
    pick_places(step, IMAGE, BUFFER | SVM, PACKED);
  else
    pick_places(step, BUFFER | SVM, IMAGE, PACKED);
}
static void plan_image_kernel(const Step *step) {
  const Object *to = object(step->to.id), *from = object(step->from.id),
               *image = to->kind == IMAGE ? to : from;
  require(image->flags & IMAGE_2D && image->element == 4 && !(to->flags & READ_ONLY) &&
          !(from->flags & WRITE_ONLY));
  affect(step, COPY);
}
static void run_image_kernel(const Step *step) {
  bool writes = object(step->to.id)->kind == IMAGE;
  const Place *image = writes ? &step->to : &step->from, *bytes = writes ? &step->from : &step->to;
  cl_kernel kernel = kernel_for(step, writes ? IMAGE_WRITER : IMAGE_READER);
  set_memory(kernel, 0, image->id);
  set_number(kernel, 1, image->origin[0] / 4);
  set_number(kernel, 2, image->origin[1]);
  set_number(kernel, 3, step->size[0] / 4);
  set_number(kernel, 4, volume(step->size) / 4);
  set_memory(kernel, 5, bytes->id);
  set_number(kernel, 6, bytes->origin[0]);
  launch(step, kernel, false);
}
OPERATION(image_kernel, 6, COMMAND)
