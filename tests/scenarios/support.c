// What scenarios share.
#include "scenario.h"

void expect(long long got, long long wanted, const char *what, const char *file, int line) {
  if (got == wanted) return;
  fprintf(stderr, "%s:%d: %s is %lld, not %lld\n", file, line, what, got, wanted);
  _exit(1);
}

cl_program program_of(const char *source) {
  return MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
}

cl_kernel kernel_of(const char *source, const char *options) {
  cl_program program = program_of(source);
  cl_int built = clBuildProgram(program, 0, NULL, options, NULL, NULL);
  if (built != CL_SUCCESS) {
    static char log[1 << 16];
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    fputs(log, stderr);
  }
  OK(built);
  return MAKE(clCreateKernel, program, "k");
}

cl_kernel adder(void) {
  return kernel_of("kernel void k(global uint *v, uint n) { v[get_global_id(0)] += n; }", "");
}

cl_kernel endless(void) {
  cl_kernel kernel = kernel_of("kernel void k(global volatile uint *v) { while (v[0] == 0) v[1]++; }", "");
  SET(kernel, 0, zeroed(8));
  return kernel;
}

cl_int launch(cl_command_queue on, cl_kernel kernel, size_t items, cl_uint waits, const cl_event *list,
              cl_event *event) {
  // One work-group size throughout, since a CPU driver compiles the kernel again for each.
  size_t one = 1;
  return clEnqueueNDRangeKernel(on, kernel, 1, NULL, &items, &one, waits, list, event);
}

cl_command_queue queue_with(cl_command_queue_properties flags) {
  return MAKE(clCreateCommandQueue, context, device, flags);
}

cl_mem zeroed(size_t size) {
  void *zeros = calloc(1, size);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, size, zeros);
  free(zeros);
  return buffer;
}

cl_uint first_word(cl_mem buffer) {
  cl_uint word = 0;
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof word, &word, ALONE));
  return word;
}

cl_int status_of(cl_event event) {
  return (cl_int)INFO(clGetEventInfo, event, CL_EVENT_COMMAND_EXECUTION_STATUS);
}

uint32_t random_below(uint32_t limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(state >> 33) % limit;
}

unsigned char *random_bytes(size_t size) {
  unsigned char *bytes = malloc(size);
  if (!bytes) abort();
  for (size_t i = 0; i < size; i++) bytes[i] = (unsigned char)random_below(256);
  return bytes;
}

uint32_t digest(const void *bytes, size_t size) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * 16777619u;
  return hash;
}

uint32_t contents(cl_mem buffer) {
  size_t size = INFO(clGetMemObjectInfo, buffer, CL_MEM_SIZE);
  void *bytes = calloc(1, size);
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, bytes, ALONE));
  uint32_t hash = digest(bytes, size);
  free(bytes);
  return hash;
}

void await_count(const atomic_int *counter, int wanted) {
  for (int tries = 0; tries < 60000 && *counter < wanted; tries++) usleep(1000);
  EXPECT(*counter, wanted);
}

void pause_at(const char *line) {
  puts(line);
  for (int c = 0; c != '\n' && c != EOF;) c = getchar();
}

uint64_t ability(cl_device_info name) {
  uint64_t value = 0;
  return clGetDeviceInfo(device, name, sizeof value, &value, NULL) == CL_SUCCESS ? value : 0;
}

bool has_extension(const char *name) {
  static char all[1 << 14];
  OK(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof all, all, NULL));
  return strstr(all, name) != NULL;
}

bool has_images(void) { return INFO(clGetDeviceInfo, device, CL_DEVICE_IMAGE_SUPPORT); }

bool has_opencl_3_1(void) { return ability(CL_DEVICE_NUMERIC_VERSION) >= CL_MAKE_VERSION(3, 1, 0); }

bool has_svm(void) { return ability(CL_DEVICE_SVM_CAPABILITIES); }
