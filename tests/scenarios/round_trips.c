// Workloads whose round trips are counted. Each repeats its pass `parameter` times.
#include "scenario.h"

static cl_kernel kernel;
static cl_mem counter;

static void add(cl_mem to, const cl_event *after, cl_event *event) {
  SET(kernel, 0, to);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, after != NULL, after, event));
}

#define WORKLOAD(name)                                     \
  static void pass_of_##name(void);                        \
  PROGRAM(name) {                                          \
    kernel = adder();                                      \
    counter = zeroed(4096);                                \
    add(counter, NULL, NULL);                              \
    OK(clFinish(queue));                                   \
    pause_at("warm");                                      \
    for (long i = 0; i < parameter; i++) pass_of_##name(); \
    puts("done");                                          \
  }                                                        \
  static void pass_of_##name(void)

WORKLOAD(calls_that_need_no_answer) {
  OK(clRetainKernel(kernel));
  OK(clReleaseKernel(kernel));
  REQUIRE(INFO(clGetDeviceInfo, device, CL_DEVICE_MAX_COMPUTE_UNITS));
  REQUIRE(INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE));
  cl_mem small = zeroed(1024);
  EXPECT(INFO(clGetMemObjectInfo, small, CL_MEM_SIZE), 1024);
  add(small, NULL, NULL);
  OK(clReleaseMemObject(small));
  OK(clReleaseKernel(MAKE(clCloneKernel, kernel)));
  OK(clReleaseCommandQueue(queue_with(0)));
}

WORKLOAD(launch_wait) {
  add(counter, NULL, NULL);
  OK(clFinish(queue));
}

WORKLOAD(write_launch_read) {
  cl_uint page[1024] = {41};
  OK(clEnqueueWriteBuffer(queue, counter, CL_TRUE, 0, sizeof page, page, ALONE));
  add(counter, NULL, NULL);
  EXPECT(first_word(counter), 42);
}

WORKLOAD(write_on_another_queue_launch_wait) {
  static cl_command_queue uploads;
  uploads = uploads ? uploads : queue_with(0);
  OK(clEnqueueWriteBuffer(uploads, counter, CL_TRUE, 0, 4, &(cl_uint){41}, ALONE));
  add(counter, NULL, NULL);
  OK(clFinish(queue));
}

WORKLOAD(launch_stream) {
  for (int i = 0; i < 2000; i++) add(counter, NULL, NULL);
  OK(clFinish(queue));
}

WORKLOAD(event_chain) {
  cl_event last = NULL;
  for (int i = 0; i < 1000; i++) {
    cl_event before = last;
    add(counter, before ? &before : NULL, &last);
    if (before) OK(clReleaseEvent(before));
  }
  OK(clWaitForEvents(1, &last));
  OK(clReleaseEvent(last));
}

WORKLOAD(temporaries) {
  for (int i = 0; i < 200; i++) {
    cl_mem temporary = zeroed(1024);
    REQUIRE(INFO(clGetKernelWorkGroupInfo, kernel, device, CL_KERNEL_WORK_GROUP_SIZE));
    add(temporary, NULL, NULL);
    if (i == 199) EXPECT(first_word(temporary), 1);
    OK(clReleaseMemObject(temporary));
  }
}

WORKLOAD(small_writes_and_launches) {
  static const cl_uint page[256];
  for (int i = 0; i < 100; i++) {
    OK(clEnqueueWriteBuffer(queue, counter, CL_FALSE, 0, sizeof page, page, ALONE));
    add(counter, NULL, NULL);
  }
  OK(clFinish(queue));
}

WORKLOAD(large_write_launch_read) {
  static cl_uint sent[MIB], got[MIB];
  cl_mem large = MAKE(clCreateBuffer, context, 0, sizeof sent, NULL);
  OK(clEnqueueWriteBuffer(queue, large, CL_FALSE, 0, sizeof sent, sent, ALONE));
  add(large, NULL, NULL);
  OK(clEnqueueReadBuffer(queue, large, CL_FALSE, 0, sizeof got, got, ALONE));
  OK(clFinish(queue));
  EXPECT(got[0], 1);
  OK(clReleaseMemObject(large));
}

WORKLOAD(small_shared_allocations) {
  for (int i = 0; i < 20000; i++) REQUIRE(clSVMAlloc(context, CL_MEM_READ_WRITE, 48, 0));
}
