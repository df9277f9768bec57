// Scenarios are ordinary OpenCL code. The harness runs each on the driver directly and through
// TeleCL, and both runs must succeed and print the same.
#ifndef SCENARIO_H
#define SCENARIO_H

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#ifdef _WIN32
#define IS_WINDOWS true
#else
#define IS_WINDOWS false
#endif

// Ends a command that has no wait list and no event.
#define ALONE 0, NULL, NULL

extern cl_platform_id platform;
extern cl_device_id device;
extern cl_context context;
extern cl_command_queue queue;
extern bool remote;
// The number that follows the name on the command line.
extern long parameter;

void enrol(const char *name, void (*run)(void), bool (*possible)(void), bool compared);
#define ENROL(name, possible, compared)                                                                   \
  static void name(void);                                                                                 \
  __attribute__((constructor)) static void enrol_##name(void) { enrol(#name, name, possible, compared); } \
  static void name(void)

#define SCENARIO(name) ENROL(name, NULL, true)
// One that needs something of the driver. It is reported as ignored on a driver that lacks it.
#define SCENARIO_IF(possible, name) ENROL(name, possible, true)
// A program for a test that does more than compare.
#define PROGRAM(name) ENROL(name, NULL, false)

// Why a scenario cannot run on the driver that TEST_DRIVER names, or null.
const char *reason_to_leave_out(const char *scenario);

void expect(long long got, long long wanted, const char *what, const char *file, int line);
#define EXPECT(value, wanted) expect((long long)(value), (long long)(wanted), #value, __FILE__, __LINE__)
#define REQUIRE(condition) EXPECT(!!(condition), 1)
#define OK(call) EXPECT(call, CL_SUCCESS)
// Prints a value, which must be the driver's own.
#define SAME(value) printf("%s = %lld\n", #value, (long long)(value))
// What the specification asks for where drivers differ, or crash. Only TeleCL is asked.
#define SPECIFIED(value, wanted) (remote ? EXPECT(value, wanted) : (void)0)

// For calls that take a place for their error code last: the object, or the code.
#define MAKE(call, ...)                            \
  ({                                               \
    cl_int code_ = 1;                              \
    __auto_type made_ = call(__VA_ARGS__, &code_); \
    expect(code_, 0, #call, __FILE__, __LINE__);   \
    made_;                                         \
  })
#define CODE(call, ...)              \
  ({                                 \
    cl_int code_ = 1;                \
    (void)call(__VA_ARGS__, &code_); \
    code_;                           \
  })
// An answer of at most eight bytes.
#define INFO(call, ...)                                  \
  ({                                                     \
    uint64_t value_ = 0;                                 \
    OK(call(__VA_ARGS__, sizeof value_, &value_, NULL)); \
    value_;                                              \
  })
#define SET(kernel, index, value)                              \
  ({                                                           \
    __auto_type value_ = (value);                              \
    OK(clSetKernelArg(kernel, index, sizeof value_, &value_)); \
  })

cl_program program_of(const char *source);
cl_kernel kernel_of(const char *source, const char *options);
// Adds its second argument to each word of its first.
cl_kernel adder(void);
// Keeps a device busy for ever.
cl_kernel endless(void);
cl_int launch(cl_command_queue on, cl_kernel kernel, size_t items, cl_uint waits, const cl_event *list,
              cl_event *event);
cl_command_queue queue_with(cl_command_queue_properties flags);
cl_mem zeroed(size_t size);
cl_uint first_word(cl_mem buffer);
cl_int status_of(cl_event event);

uint32_t random_below(uint32_t limit);
unsigned char *random_bytes(size_t size);
uint32_t digest(const void *bytes, size_t size);
// The digest of a buffer's contents.
uint32_t contents(cl_mem buffer);
// Waits for a callback to bring `counter` to `wanted`.
void await_count(const atomic_int *counter, int wanted);
// Prints a line, and waits for one on stdin.
void pause_at(const char *line);

// A number that the device reports, or 0 if its driver is older than the query.
uint64_t ability(cl_device_info name);
bool has_extension(const char *name);
bool has_images(void);
bool has_opencl_3_1(void);
bool has_svm(void);

#endif
