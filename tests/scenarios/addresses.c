// SVM where the address that a driver offers is taken in the client.
#include "usm.h"

// After the header that asks for GNU's functions.
#include <sys/mman.h>

static void use(size_t size, cl_kernel kernel) {
  cl_uint *words = allocate(COARSE, size);
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, words, 4, ALONE));
  *words = 5;
  OK(clEnqueueSVMUnmap(queue, words, ALONE));
  point(kernel, 0, COARSE, words);
  SET(kernel, 1, 2);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, words, 4, ALONE));
  EXPECT(*words, 7);
}

// Takes up to `bytes` of address space, from the top down, as a server's own mappings do.
static void crowd(size_t bytes) {
  for (size_t size = bytes; size >= MIB; size /= 2)
    while (bytes >= size &&
           mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED)
      bytes -= size;
}

// On every platform, with `parameter` GiB of the address space taken.
PROGRAM(use_shared_memory_everywhere) {
  cl_platform_id platforms[4];
  cl_uint count;
  OK(clGetPlatformIDs(COUNT(platforms), platforms, &count));
  for (long i = 0; i < 16 * parameter; i++) crowd(64 * MIB);
  for (cl_uint i = 0; i < count; i++) {
    OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
    queue = queue_with(0);
    cl_kernel kernel = adder();
    for (size_t size = 64; size <= 64 * MIB; size *= 32) use(size, kernel);
  }
  printf("%u\n", count);
}

PROGRAM(allocate_with_no_address_left) {
  cl_mem buffer = zeroed(4);
  use(MIB, adder());
  // Room for the library's own needs, far from any address that a server offers.
  void *low =
      mmap((void *)(1ull << 32), 1ull << 32, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  crowd(1ull << 47);
  OK(munmap(low, 1ull << 32));
  EXPECT(clSVMAlloc(context, CL_MEM_READ_WRITE, 64 * MIB, 0), NULL);
  EXPECT(first_word(buffer), 0);
}

SCENARIO_IF(has_svm, the_devices_and_queues_of_a_context_share_its_memory) {
  cl_device_id parts[] = {device, device};
  const cl_device_partition_property halves[] = {CL_DEVICE_PARTITION_BY_COUNTS, 1, 1, 0, 0};
  const cl_uint count = clCreateSubDevices(device, halves, 2, parts, NULL) == CL_SUCCESS ? 2 : 1;
  context = MAKE(clCreateContext, NULL, count, parts, NULL, NULL);
  cl_command_queue queues[2];
  for (size_t i = 0; i < 2; i++) queues[i] = MAKE(clCreateCommandQueue, context, parts[i], 0);
  cl_kernel kernel = adder();
  SET(kernel, 1, 1);
  for (enum kind kind = COARSE; kind <= (has_fine_svm() ? FINE : COARSE); kind++) {
    cl_uint *words = allocate(kind, MIB);
    cl_event event;
    point(kernel, 0, kind, words);
    OK(clEnqueueSVMMap(queues[0], CL_TRUE, CL_MAP_WRITE, words, MIB, ALONE));
    *words = 10;
    OK(clEnqueueSVMUnmap(queues[1], words, 0, NULL, &event));
    for (size_t turn = 0; turn < 4; turn++) {
      const cl_event before = event;
      OK(clFlush(queues[(turn + 1) % 2]));
      OK(launch(queues[turn % 2], kernel, 1, 1, &before, &event));
    }
    OK(clFlush(queues[1]));
    OK(clEnqueueSVMMap(queues[0], CL_TRUE, CL_MAP_READ, words, MIB, 1, &event, NULL));
    EXPECT(*words, 14);
  }
}

// Through TeleCL, the second allocation lies within a slab.
SCENARIO_IF(has_svm, a_sub_buffer_of_a_buffer_over_svm_has_its_own_bytes) {
  allocate(COARSE, 4 * KIB);
  cl_mem whole = MAKE(clCreateBuffer, context, CL_MEM_USE_HOST_PTR, 4 * KIB, allocate(COARSE, 4 * KIB));
  cl_mem part = MAKE(clCreateSubBuffer, whole, 0, CL_BUFFER_CREATE_TYPE_REGION, (&(cl_buffer_region){KIB, KIB}));
  cl_uint word = 7;
  OK(clEnqueueWriteBuffer(queue, whole, CL_TRUE, KIB, 4, &word, ALONE));
  EXPECT(first_word(part), 7);
  cl_kernel kernel = adder();
  SET(kernel, 0, part);
  SET(kernel, 1, 2);
  OK(launch(queue, kernel, 1, ALONE));
  OK(clEnqueueReadBuffer(queue, whole, CL_TRUE, KIB, 4, &word, ALONE));
  EXPECT(word, 9);
}
