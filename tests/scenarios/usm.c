// Intel's unified shared memory, and buffers with device addresses.
#include "usm.h"

bool has_fine_svm(void) {
  return has_svm() &&
         (INFO(clGetDeviceInfo, device, CL_DEVICE_SVM_CAPABILITIES) & CL_DEVICE_SVM_FINE_GRAIN_BUFFER);
}

bool has_usm(void) { return has_extension("cl_intel_unified_shared_memory"); }

static bool has_addresses(void) { return has_extension("cl_ext_buffer_device_address"); }

void *allocate(enum kind kind, size_t size) {
  if (kind == HOST) return MAKE(USM(HostMemAlloc), context, NULL, size, 0);
  if (kind == SHARED) return MAKE(USM(SharedMemAlloc), context, device, NULL, size, 0);
  if (kind == DEVICE) return MAKE(USM(DeviceMemAlloc), context, device, NULL, size, 0);
  void *memory =
      clSVMAlloc(context, CL_MEM_READ_WRITE | (kind == FINE ? CL_MEM_SVM_FINE_GRAIN_BUFFER : 0), size, 0);
  REQUIRE(memory);
  return memory;
}

void release(enum kind kind, void *memory) {
  if (kind > FINE)
    OK(USM(MemBlockingFree)(context, memory));
  else
    clSVMFree(context, memory);
}

void point(cl_kernel kernel, cl_uint index, enum kind kind, const void *pointer) {
  OK((kind > FINE ? USM(SetKernelArgMemPointer) : clSetKernelArgSVMPointer)(kernel, index, pointer));
}

cl_int copy(enum kind kind, cl_command_queue on, cl_bool blocking, void *to, const void *from, size_t size) {
  return (kind > FINE ? USM(EnqueueMemcpy) : clEnqueueSVMMemcpy)(on, blocking, to, from, size, ALONE);
}

cl_int fill(enum kind kind, cl_command_queue on, void *to, unsigned char byte, size_t size) {
  return (kind > FINE ? USM(EnqueueMemFill) : clEnqueueSVMMemFill)(on, to, &byte, 1, size, ALONE);
}

SCENARIO_IF(has_usm, unified_allocations_describe_themselves) {
  const cl_mem_properties_intel combined[] = {CL_MEM_ALLOC_FLAGS_INTEL, CL_MEM_ALLOC_WRITE_COMBINED_INTEL, 0};
  for (enum kind kind = HOST; kind <= DEVICE; kind++) {
    char *memory = allocate(kind, 1000);
    SAME(INFO(USM(GetMemAllocInfo), context, memory + 999, CL_MEM_ALLOC_TYPE_INTEL));
    EXPECT(INFO(USM(GetMemAllocInfo), context, memory + 999, CL_MEM_ALLOC_BASE_PTR_INTEL), memory);
    EXPECT(INFO(USM(GetMemAllocInfo), context, memory, CL_MEM_ALLOC_SIZE_INTEL), 1000);
    SPECIFIED(INFO(USM(GetMemAllocInfo), context, memory, CL_MEM_ALLOC_DEVICE_INTEL),
              kind == HOST ? NULL : device);
    EXPECT(INFO(USM(GetMemAllocInfo), context, memory, CL_MEM_ALLOC_FLAGS_INTEL), 0);
    SPECIFIED(USM(MemFree)(context, memory + 1), CL_INVALID_VALUE);
    OK(USM(MemFree)(context, memory));
    SPECIFIED(USM(MemBlockingFree)(context, memory), CL_INVALID_VALUE);
    EXPECT(INFO(USM(GetMemAllocInfo), context, memory, CL_MEM_ALLOC_TYPE_INTEL), CL_MEM_TYPE_UNKNOWN_INTEL);
  }
  void *memory = MAKE(USM(HostMemAlloc), context, combined, 64, 128);
  EXPECT((uintptr_t)memory % 128, 0);
  EXPECT(INFO(USM(GetMemAllocInfo), context, memory, CL_MEM_ALLOC_FLAGS_INTEL),
         CL_MEM_ALLOC_WRITE_COMBINED_INTEL);
  SPECIFIED(USM(MemFree)(context, NULL), CL_SUCCESS);
  SPECIFIED(USM(MemFree)(context, allocate(COARSE, 64)), CL_INVALID_VALUE);
  SPECIFIED(USM(GetMemAllocInfo)(context, memory, 0x7777, 0, NULL, NULL), CL_INVALID_VALUE);
}

SCENARIO_IF(has_usm, wrong_uses_of_unified_memory_are_refused) {
  const cl_mem_properties_intel unknown[] = {0x7777, 1, 0}, placed[] = {CL_MEM_ALLOC_FLAGS_INTEL, 2, 0};
  EXPECT(CODE(USM(HostMemAlloc), context, NULL, 0, 0), CL_INVALID_BUFFER_SIZE);
  EXPECT(CODE(USM(DeviceMemAlloc), context, device, NULL, SIZE_MAX, 0), CL_INVALID_BUFFER_SIZE);
  EXPECT(CODE(USM(SharedMemAlloc), context, device, NULL, 64, 3), CL_INVALID_VALUE);
  SPECIFIED(CODE(USM(SharedMemAlloc), context, device, unknown, 64, 0), CL_INVALID_PROPERTY);
  SPECIFIED(CODE(USM(HostMemAlloc), context, placed, 64, 0), CL_INVALID_PROPERTY);
  SPECIFIED(CODE(USM(DeviceMemAlloc), context, NULL, NULL, 64, 0), CL_INVALID_DEVICE);
  char host[128], *memory = allocate(DEVICE, 64), *freed = allocate(DEVICE, 64),
                  *gone = allocate(HOST, 300 * MIB);
  release(DEVICE, freed);
  release(HOST, gone);
  SPECIFIED(copy(DEVICE, queue, CL_TRUE, host, memory, 65), CL_INVALID_VALUE);
  SPECIFIED(copy(DEVICE, queue, CL_TRUE, host, freed, 8), CL_INVALID_VALUE);
  SPECIFIED(copy(DEVICE, queue, CL_TRUE, memory, gone, 8), CL_INVALID_VALUE);
  SPECIFIED(copy(DEVICE, queue, CL_TRUE, NULL, memory, 8), CL_INVALID_VALUE);
  SPECIFIED(copy(DEVICE, queue, CL_TRUE, memory + 4, memory, 8), CL_MEM_COPY_OVERLAP);
  SPECIFIED(clEnqueueReadBuffer(queue, zeroed(8), CL_TRUE, 0, 8, gone, ALONE), CL_INVALID_VALUE);
  SPECIFIED(fill(DEVICE, queue, memory + 1, 0, 64), CL_INVALID_VALUE);
  SPECIFIED(USM(EnqueueMemFill)(queue, memory + 2, "four", 4, 8, ALONE), CL_INVALID_VALUE);
  SPECIFIED(USM(EnqueueMigrateMem)(queue, memory, 64, 64, ALONE), CL_INVALID_VALUE);
  cl_kernel kernel = adder();
  SPECIFIED(USM(SetKernelArgMemPointer)(kernel, 1, memory), CL_INVALID_ARG_VALUE);
  EXPECT(USM(SetKernelArgMemPointer)(kernel, 2, memory), CL_INVALID_ARG_INDEX);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL, 1, host),
            CL_INVALID_VALUE);
  SPECIFIED(INFO(clGetDeviceInfo, device, CL_DEVICE_SHARED_SYSTEM_MEM_CAPABILITIES_INTEL), 0);
  SPECIFIED(INFO(clGetDeviceInfo, device, CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL) & ~3u, 0);
}

SCENARIO_IF(has_usm, unified_memory_is_copied_between_all_kinds) {
  const size_t size = MIB + 7;
  unsigned char *host = random_bytes(size);
  cl_event event;
  for (enum kind a = HOST; a <= DEVICE; a++)
    for (enum kind b = HOST; b <= DEVICE; b++) {
      unsigned char *first = allocate(a, size), *second = allocate(b, size);
      OK(copy(a, queue, CL_FALSE, first, host, size));
      OK(fill(a, queue, first + 3, (unsigned char)(a + b), 5000));
      OK(USM(EnqueueMemcpy)(queue, CL_FALSE, second, first, size, 0, NULL, &event));
      SPECIFIED(INFO(clGetEventInfo, event, CL_EVENT_COMMAND_TYPE), CL_COMMAND_MEMCPY_INTEL);
      SPECIFIED(USM(EnqueueMigrateMem)(queue, second, size, 0, ALONE), CL_SUCCESS);
      SPECIFIED(USM(EnqueueMemAdvise)(queue, second, size, 0, ALONE), CL_SUCCESS);
      OK(copy(b, queue, CL_TRUE, host, second + 1, size - 1));
      SAME(digest(host, size));
      SAME(contents(MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, a == HOST ? 64 : size, second)));
      if (b != DEVICE) SAME(digest(second, size));
      release(a, first);
      release(b, second);
    }
  free(host);
}

// Adds 1 to the word behind each of the `count` stored pointers.
static cl_kernel follower(cl_uint count) {
  cl_kernel kernel = kernel_of(
      "kernel void k(global ulong *table, uint n) { while (n--) *(global uint *)table[n] += 1; }", "");
  SET(kernel, 1, count);
  return kernel;
}

SCENARIO_IF(has_usm, a_kernel_reaches_listed_allocations_and_whole_kinds) {
  const cl_bool yes = CL_TRUE, no = CL_FALSE;
  const cl_uint flags[] = {[HOST] = CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL,
                           [SHARED] = CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL,
                           [DEVICE] = CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL};
  for (enum kind kind = HOST; kind <= DEVICE; kind++) {
    cl_kernel kernel = follower(3);
    cl_uint **table = allocate(SHARED, 3 * sizeof *table), word = 40;
    for (size_t i = 0; i < 3; i++) {
      table[i] = (cl_uint *)allocate(kind, 64 + 2 * i * MIB) + 5;
      OK(copy(kind, queue, CL_TRUE, table[i], &word, sizeof word));
    }
    point(kernel, 0, SHARED, table);
    OK(clSetKernelExecInfo(kernel, flags[kind], sizeof yes, &yes));
    OK(launch(queue, kernel, 1, ALONE));
    OK(clFinish(queue));
    if (kind != DEVICE) EXPECT((*table[2])++, 41);
    // Intel's runtime wants the flag even with a list.
    if (remote) OK(clSetKernelExecInfo(kernel, flags[kind], sizeof no, &no));
    OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, 3 * sizeof *table, table));
    OK(launch(queue, kernel, 1, ALONE));
    OK(copy(kind, queue, CL_TRUE, &word, table[2], sizeof word));
    EXPECT(word, kind == DEVICE ? 42 : 43);
  }
}

static void *open_later(void *gate) {
  usleep(100000);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  return NULL;
}

SCENARIO_IF(has_usm, a_blocking_free_waits_for_the_commands_that_use_it) {
  cl_event gate = MAKE(clCreateUserEvent, context), never = MAKE(clCreateUserEvent, context);
  cl_uint *result = allocate(HOST, 4), **table = allocate(SHARED, sizeof *table);
  cl_kernel kernel = follower(1);
  *table = result;
  *result = 1;
  point(kernel, 0, SHARED, table);
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL, sizeof result, &result));
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL, 4, &(cl_bool){!remote}));
  OK(launch(queue, kernel, 1, 1, &gate, NULL));
  // It does not wait for others. Some drivers do.
  if (remote) OK(clEnqueueMarkerWithWaitList(queue, 1, &never, NULL));
  pthread_t thread;
  OK(pthread_create(&thread, NULL, open_later, gate));
  release(SHARED, table);
  SPECIFIED(*result, 2);
  OK(pthread_join(thread, NULL));
  OK(clSetUserEventStatus(never, CL_COMPLETE));
  OK(clFinish(queue));
  // Nor for ever, for one that has failed unheard.
  gate = MAKE(clCreateUserEvent, context);
  OK(USM(EnqueueMemFill)(queue, result, "x", 1, 4, 1, &gate, NULL));
  OK(clSetUserEventStatus(gate, -1));
  usleep(50000);
  release(HOST, result);
}

SCENARIO_IF(has_addresses, a_kernel_reaches_buffers_by_their_device_addresses) {
  typedef cl_int (*set_address)(cl_kernel, cl_uint, cl_ulong);
  const set_address set =
      (set_address)clGetExtensionFunctionAddressForPlatform(platform, "clSetKernelArgDevicePointerEXT");
  const cl_mem_properties fixed[] = {CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT, CL_TRUE, 0};
  cl_uint words[512] = {[0] = 5, [256] = 7};
  cl_mem target =
      MAKE(clCreateBufferWithProperties, context, fixed, CL_MEM_COPY_HOST_PTR, sizeof words, words);
  cl_mem part =
      MAKE(clCreateSubBuffer, target, 0, CL_BUFFER_CREATE_TYPE_REGION, (&(cl_buffer_region){1024, 4}));
  const cl_ulong base = INFO(clGetMemObjectInfo, target, CL_MEM_DEVICE_ADDRESS_EXT),
                 stored[] = {0, base, base + 1024};
  SPECIFIED(INFO(clGetMemObjectInfo, part, CL_MEM_DEVICE_ADDRESS_EXT), base + 1024);
  cl_mem table =
      MAKE(clCreateBufferWithProperties, context, fixed, CL_MEM_COPY_HOST_PTR, sizeof stored, (void *)stored);
  cl_kernel kernel = follower(2);
  OK(set(kernel, 0, INFO(clGetMemObjectInfo, table, CL_MEM_DEVICE_ADDRESS_EXT) + 8));
  OK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT, 8, &stored[2]));
  cl_event gate = MAKE(clCreateUserEvent, context);
  OK(launch(queue, kernel, 1, 1, &gate, NULL));
  if (remote) OK(clReleaseMemObject(table));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  EXPECT(first_word(target), 6);
  EXPECT(first_word(part), 8);
  SPECIFIED(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT, 8, &(cl_ulong){base + sizeof words}),
            CL_INVALID_VALUE);
  SPECIFIED(set(kernel, 1, base), CL_INVALID_ARG_INDEX);
  SPECIFIED(clGetMemObjectInfo(zeroed(4), CL_MEM_DEVICE_ADDRESS_EXT, 8, words, NULL), CL_INVALID_OPERATION);
  void *shared = allocate(COARSE, 4096);
  cl_mem over = MAKE(clCreateBufferWithProperties, context, fixed, CL_MEM_USE_HOST_PTR, 4096, shared);
  EXPECT(INFO(clGetMemObjectInfo, over, CL_MEM_DEVICE_ADDRESS_EXT), shared);
}
