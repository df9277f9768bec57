// What the benchmark's small OpenCL programs share. Each runs on device 0 of the first platform, and ends
// with status 1 at the first call that fails.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

// The last three arguments of a command that has no wait list and no event.
#define ALONE 0, NULL, NULL

#define REQUIRE(condition) require(condition, #condition, __FILE__, __LINE__)
#define OK(call) require_success(call, __FILE__, __LINE__)

// Gives the object that a call makes. The call passes `&code` for its error code.
#define MADE(call)                \
  ({                              \
    cl_int code;                  \
    __typeof__(call) made = call; \
    OK(code);                     \
    made;                         \
  })

#define SET(kernel, index, value) OK(clSetKernelArg(kernel, index, sizeof(value), &(value)))

static cl_device_id device;
static cl_context context;

static inline void require(int holds, const char *condition, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
  exit(1);
}

static inline void require_success(cl_int code, const char *file, int line) {
  if (code == CL_SUCCESS) return;
  fprintf(stderr, "%s:%d: error %d\n", file, line, code);
  exit(1);
}

static inline double seconds_of(clockid_t clock) {
  struct timespec time;
  REQUIRE(clock_gettime(clock, &time) == 0);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static inline double now(void) { return seconds_of(CLOCK_MONOTONIC); }

static inline int by_value(const void *left, const void *right) {
  const double difference = *(const double *)left - *(const double *)right;
  return difference < 0 ? -1 : difference > 0;
}

// Sorts the values, and gives the one that this many hundredths of them come before.
static inline double percentile(double *values, size_t count, size_t hundredths) {
  qsort(values, count, sizeof *values, by_value);
  return values[count * hundredths / 100];
}

static inline void *allocate(size_t size) {
  void *memory = malloc(size);
  REQUIRE(memory != NULL);
  return memory;
}

static inline void open_device(void) {
  cl_platform_id platform;
  OK(clGetPlatformIDs(1, &platform, NULL));
  OK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
  context = MADE(clCreateContext(NULL, 1, &device, NULL, NULL, &code));
}

static inline cl_command_queue new_queue(void) {
  return MADE(clCreateCommandQueueWithProperties(context, device, NULL, &code));
}

static inline cl_mem new_buffer(cl_mem_flags flags, size_t size, void *host) {
  return MADE(clCreateBuffer(context, flags, size, host, &code));
}

// Builds a program of its own for the kernel.
static inline cl_kernel new_kernel(const char *name, const char *source, const char *options) {
  cl_program program = MADE(clCreateProgramWithSource(context, 1, &source, NULL, &code));
  OK(clBuildProgram(program, 1, &device, options, NULL, NULL));
  cl_kernel kernel = MADE(clCreateKernel(program, name, &code));
  OK(clReleaseProgram(program));
  return kernel;
}

static inline void launch(cl_command_queue queue, cl_kernel kernel, size_t items) {
  OK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, ALONE));
}

static inline cl_uint first_word(cl_command_queue queue, cl_mem buffer) {
  cl_uint word;
  OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof word, &word, ALONE));
  return word;
}
