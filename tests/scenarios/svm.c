// Coarse-grained shared virtual memory.
#include "scenario.h"

struct node {
  struct node *next;
  cl_long value;
};

static cl_kernel walker(void) {
  return kernel_of(
      "typedef struct node { global struct node *next; long value; } node;\n"
      "kernel void k(global node *n, global long *sum) { for (*sum = 0; n; n = n->next) *sum += n->value++; }",
      "");
}

static void *shared(size_t size) {
  void *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, size, 0);
  REQUIRE(memory);
  return memory;
}

// One node inside each of several allocations, small and large, so that they lie in several slabs.
static void link_nodes(struct node **nodes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    nodes[i] = (struct node *)shared(i % 3 ? 100 : (i + 1) * MIB) + 2;
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, nodes[i], sizeof **nodes, ALONE));
    *nodes[i] = (struct node){i ? nodes[i - 1] : NULL, 1 << i};
    OK(clEnqueueSVMUnmap(queue, nodes[i], ALONE));
  }
}

SCENARIO_IF(has_svm, a_kernel_walks_a_list_across_allocations) {
  struct node *nodes[10];
  link_nodes(nodes, COUNT(nodes));
  cl_kernel kernel = walker();
  cl_mem sum = zeroed(8);
  OK(clSetKernelArgSVMPointer(kernel, 0, nodes[9]));
  SET(kernel, 1, sum);
  // The second list replaces the first, and a clone has it too.
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof *nodes, nodes));
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof nodes, nodes));
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(sum), 1023);
  if (remote) kernel = MAKE(clCloneKernel, kernel);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(sum), 1033);
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, nodes[3], sizeof **nodes, ALONE));
  REQUIRE(nodes[3]->value == 10 && nodes[3]->next == nodes[2]);
  OK(clEnqueueSVMUnmap(queue, nodes[3], ALONE));
  OK(clFinish(queue));
}

SCENARIO_IF(has_svm, wrong_exec_info_is_refused) {
  cl_kernel kernel = walker();
  void *memory = shared(64), *stranger = &memory;
  cl_bool yes = CL_TRUE, no = CL_FALSE;
  SPECIFIED(clSetKernelExecInfo((cl_kernel)queue, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof memory, &memory),
            CL_INVALID_KERNEL);
  SPECIFIED(clSetKernelExecInfo(kernel, 0x7777, sizeof memory, &memory), CL_INVALID_VALUE);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, 5, &memory), CL_INVALID_VALUE);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof memory, NULL), CL_INVALID_VALUE);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, 1, &no), CL_INVALID_VALUE);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, sizeof yes, &yes),
            CL_INVALID_OPERATION);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM, sizeof no, &no),
            CL_SUCCESS);
  SPECIFIED(clSetKernelArgSVMPointer(kernel, 0, stranger), CL_INVALID_ARG_VALUE);
  EXPECT(clSetKernelArgSVMPointer(kernel, 2, memory), CL_INVALID_ARG_INDEX);
  SPECIFIED(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, memory, 65, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, stranger, 8, ALONE), CL_INVALID_VALUE);
  SPECIFIED(clSVMAlloc(context, CL_MEM_READ_WRITE, 0, 0), NULL);
  SPECIFIED(clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 3), NULL);
  SPECIFIED(clSVMAlloc(context, CL_MEM_READ_WRITE, SIZE_MAX, 0), NULL);
  SPECIFIED((uintptr_t)clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 4096) % 4096, 0);
}

// For two platforms, of which the test has taken images and shared memory from one.
PROGRAM(use_a_plain_device_beside_a_full_one) {
  cl_platform_id platforms[2];
  int plain = 0;
  OK(clGetPlatformIDs(2, platforms, NULL));
  for (size_t i = 0; i < COUNT(platforms); i++) {
    OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
    plain += !has_images();
    const cl_int wanted = has_images() ? CL_SUCCESS : CL_INVALID_OPERATION;
    cl_kernel kernel = adder();
    void *memory = clSVMAlloc(context, CL_MEM_READ_WRITE, 64, 0);
    EXPECT(memory != NULL, has_images());
    EXPECT(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof memory, &memory), wanted);
    EXPECT(clSetKernelArgSVMPointer(kernel, 0, memory), wanted);
    EXPECT(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, sizeof memory, &memory),
           has_extension("cl_intel_unified_shared_memory") ? CL_SUCCESS : CL_INVALID_OPERATION);
    EXPECT(CODE(clCreateImage2D, context, 0, (&(cl_image_format){CL_RGBA, CL_FLOAT}), 4, 4, 0, NULL), wanted);
  }
  EXPECT(plain, 1);
}

SCENARIO_IF(has_svm, shared_memory_is_copied_filled_and_migrated) {
  const size_t size = 3 * MIB;
  unsigned char *host = random_bytes(size), *other = random_bytes(size), *first = shared(size),
                *second = shared(size);
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, first, host, size, ALONE));
  OK(clEnqueueSVMMemFill(queue, first + 64, "fill", 4, 1024, ALONE));
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, second, first, size, ALONE));
  SPECIFIED(clEnqueueSVMMigrateMem(queue, 1, (const void *[]){second}, NULL, 0, ALONE), CL_SUCCESS);
  OK(clEnqueueSVMMemcpy(queue, CL_FALSE, host, second + 5, size - 5, ALONE));
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, other, host, size / 2, ALONE));
  SAME(digest(other, size));
  SPECIFIED(clEnqueueSVMMemcpy(queue, CL_TRUE, first, first + 4, 8, ALONE), CL_MEM_COPY_OVERLAP);
  free(host);
  free(other);
}

SCENARIO_IF(has_svm, shared_memory_can_be_the_host_side_of_a_transfer) {
  unsigned char *host = random_bytes(4096), *memory = shared(4096);
  const size_t corner[] = {0, 0, 0}, region[] = {10, 4, 2};
  cl_mem from = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4096, host), to = zeroed(4096);
  OK(clEnqueueReadBuffer(queue, from, CL_FALSE, 0, 4096, memory, ALONE));
  OK(clEnqueueReadBufferRect(queue, from, CL_FALSE, corner, corner, region, 0, 0, 16, 128, memory + 100,
                             ALONE));
  OK(clEnqueueWriteBuffer(queue, to, CL_FALSE, 8, 4000, memory + 4, ALONE));
  SAME(contents(to));
  OK(clEnqueueSVMMemcpy(queue, CL_TRUE, host, memory, 4096, ALONE));
  SAME(digest(host, 4096));
  free(host);
}

SCENARIO_IF(has_svm, a_buffer_over_shared_memory_is_that_memory) {
  // So that the next one is not the first in its slab.
  REQUIRE(shared(100));
  cl_uint *words = shared(4096);
  OK(clEnqueueSVMMemFill(queue, words, &(cl_uint){5}, 4, 4096, ALONE));
  OK(clFinish(queue));
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4096, words);
  cl_kernel kernel = adder();
  OK(clSetKernelArgSVMPointer(kernel, 0, words));
  SET(kernel, 1, 2);
  OK(launch(queue, kernel, 1, ALONE));
  // Another kernel object for the same function, which has never had a pointer.
  kernel = MAKE(clCreateKernel, (cl_program)INFO(clGetKernelInfo, kernel, CL_KERNEL_PROGRAM), "k");
  SET(kernel, 0, buffer);
  SET(kernel, 1, 10);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(buffer), 17);
  SPECIFIED(INFO(clGetMemObjectInfo, buffer, CL_MEM_USES_SVM_POINTER), CL_TRUE);
  // While the buffer is mapped, the host's copy is the one that a transfer uses.
  cl_mem other = zeroed(4);
  cl_uint *view = MAKE(clEnqueueMapBuffer, queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, 64, ALONE);
  *view = 99;
  OK(clEnqueueWriteBuffer(queue, other, CL_TRUE, 0, 4, view, ALONE));
  OK(clEnqueueUnmapMemObject(queue, buffer, view, ALONE));
  REQUIRE(first_word(other) == 99 && first_word(buffer) == 99);
}

SCENARIO_IF(has_svm, shared_memory_lasts_until_its_enqueued_free_has_run) {
  cl_event gate = MAKE(clCreateUserEvent, context);
  cl_command_queue later = queue_with(0);
  void *memory = shared(4);
  cl_uint word = 0;
  OK(clEnqueueSVMMemFill(queue, memory, &(cl_uint){5}, 4, 4, ALONE));
  if (remote) {
    cl_event failing = MAKE(clCreateUserEvent, context);
    OK(clEnqueueSVMFree(later, 1, &memory, NULL, NULL, 1, &failing, NULL));
    OK(clSetUserEventStatus(failing, -1));
    clFinish(later);
  }
  OK(clEnqueueSVMFree(later, 1, &memory, NULL, NULL, 1, &gate, NULL));
  SPECIFIED(clEnqueueSVMMemcpy(queue, CL_TRUE, &word, memory, 4, ALONE) + word, 5);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(later));
  SPECIFIED(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, memory, 4, ALONE), CL_INVALID_VALUE);
}

static atomic_int freed;
static void free_all(cl_command_queue on, cl_uint count, void **pointers, void *data) {
  for (cl_uint i = 0; i < count; i++) clSVMFree(context, pointers[i]);
  freed += on == queue && data == &freed;
}

SCENARIO_IF(has_svm, shared_memory_can_be_freed_right_behind_its_last_command) {
  for (int round = 0; round < 6; round++) {
    void *memory = shared(8 * MIB);
    OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE_INVALIDATE_REGION, memory, 8 * MIB, ALONE));
    memset(memory, round, 8 * MIB);
    OK(clEnqueueSVMUnmap(queue, memory, ALONE));
    if (remote && round % 3 == 2)
      clSVMFree(context, memory);
    else
      OK(clEnqueueSVMFree(queue, 1, &memory, round % 3 == 1 ? free_all : NULL, &freed, ALONE));
  }
  OK(clFinish(queue));
  await_count(&freed, 2);
}

SCENARIO_IF(has_svm, a_buffer_is_written_from_svm_that_is_mapped_for_reading) {
  cl_uint *svm = clSVMAlloc(context, CL_MEM_READ_WRITE, 8 * KIB, 0);
  cl_mem buffer = zeroed(4);
  OK(clEnqueueSVMMemFill(queue, svm, &(cl_uint){7}, 4, 8 * KIB, ALONE));
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, svm, 8 * KIB, ALONE));
  OK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, 4, svm + 9, ALONE));
  EXPECT(first_word(buffer), 7);
  EXPECT(first_word(MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 4, svm)), 7);
}
