// Work whose time and memory the benchmark measures, and whose growth the tests bound, `parameter` times
// over.
#include "usm.h"

// Has `kernel` add 1 to a new buffer, so that all is set up before the measuring starts.
static cl_mem warm_up(cl_kernel kernel) {
  cl_mem counter = zeroed(64);
  SET(kernel, 0, counter);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(counter), 1);
  pause_at("before");
  return counter;
}

PROGRAM(launch_without_waiting) {
  cl_kernel kernel = adder();
  cl_mem counter = warm_up(kernel);
  for (long i = 0; i < parameter; i++) OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(counter), 1 + parameter);
  pause_at("after");
}

PROGRAM(hold_many_objects) {
  cl_kernel first = adder();
  cl_mem last = warm_up(first);
  for (long i = 0; i < parameter; i++) {
    cl_kernel kernel = MAKE(clCloneKernel, first);
    SET(kernel, 0, last = zeroed(64));
    OK(launch(queue, kernel, 1, ALONE));
  }
  EXPECT(first_word(last), 1);
  pause_at("after");
}

PROGRAM(rest_after_work) {
  cl_mem buffer = zeroed(MIB);
  cl_kernel kernel = adder();
  SET(kernel, 0, buffer);
  SET(kernel, 1, 1);
  OK(launch(queue, kernel, 1, ALONE));
  REQUIRE(contents(buffer));
  pause_at("resting");
}

static void *room_for_each(size_t size) {
  void *room = calloc(parameter + 1, size);
  if (!room) abort();
  return room;
}

static cl_event *new_user_events(void) {
  cl_event *events = room_for_each(sizeof(cl_event));
  for (long i = 0; i < parameter; i++) events[i] = MAKE(clCreateUserEvent, context);
  return events;
}

PROGRAM(keep_many_maps_open) {
  cl_mem buffer = zeroed(64 * parameter);
  void **maps = room_for_each(sizeof(void *));
  warm_up(adder());
  for (long i = 0; i < parameter; i++)
    maps[i] =
        MAKE(clEnqueueMapBuffer, queue, buffer, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 64 * i, 64, ALONE);
  OK(clFinish(queue));
  for (long i = 0; i < parameter; i++)
    OK(clEnqueueUnmapMemObject(queue, buffer, maps[i % 2 ? parameter - 1 - i / 2 : i / 2], ALONE));
  OK(clFinish(queue));
  pause_at("after");
  free(maps);
}

// Half of them share one allocation, and the others each have their own.
PROGRAM(gate_many_svm_launches) {
  const enum kind kind = has_fine_svm() ? FINE : COARSE;
  cl_kernel kernel = adder();
  const void *shared = allocate(kind, 4);
  warm_up(kernel);
  cl_event *gates = new_user_events();
  for (long i = 0; i < parameter; i++) {
    point(kernel, 0, kind, i % 2 ? allocate(kind, 4) : shared);
    OK(launch(queue, kernel, 1, 1, &gates[i], NULL));
  }
  for (long i = 0; i < parameter; i++) OK(clSetUserEventStatus(gates[i], CL_COMPLETE));
  OK(clFinish(queue));
  pause_at("after");
  free(gates);
}

// The worker hears of each user event by itself, since a round trip follows it.
PROGRAM(wait_for_a_long_list) {
  cl_mem counter = warm_up(adder());
  cl_event *gates = new_user_events(), marker;
  OK(clEnqueueMarkerWithWaitList(queue_with(0), parameter, gates, &marker));
  for (long i = 0; i < parameter; i++) {
    OK(clSetUserEventStatus(gates[i], CL_COMPLETE));
    if (i % 8 == 0) EXPECT(first_word(counter), 1);
  }
  OK(clWaitForEvents(1, &marker));
  pause_at("after");
  free(gates);
}

PROGRAM(hold_many_sub_buffers) {
  const size_t step = INFO(clGetDeviceInfo, device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8;
  cl_mem buffer = zeroed(step * parameter), *parts = room_for_each(sizeof(cl_mem));
  warm_up(adder());
  for (long i = 0; i < parameter; i++)
    parts[i] =
        MAKE(clCreateSubBuffer, buffer, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){step * i, 4});
  for (long i = 0; i < parameter; i++) OK(clReleaseMemObject(parts[i]));
  EXPECT(first_word(buffer), 0);
  pause_at("after");
  free(parts);
}

// The work that is measured beside `parameter` idle commands.
static void make_round_trips(void) {
  cl_mem counter = warm_up(adder());
  for (int i = 0; i < 2000; i++) EXPECT(first_word(counter), 1);
  pause_at("after");
}

PROGRAM(work_beside_held_commands) {
  cl_command_queue loose = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_event gate = MAKE(clCreateUserEvent, context);
  for (long i = 0; i < parameter; i++) OK(clEnqueueMarkerWithWaitList(loose, 1, &gate, NULL));
  make_round_trips();
}

PROGRAM(work_beside_a_held_queue) {
  cl_command_queue held = queue_with(0);
  cl_event gate = MAKE(clCreateUserEvent, context);
  for (long i = 0; i < parameter; i++) OK(clEnqueueMarkerWithWaitList(held, 1, &gate, NULL));
  make_round_trips();
}

PROGRAM(work_beside_many_queues) {
  cl_event gate = MAKE(clCreateUserEvent, context);
  for (long i = 0; i < parameter; i++) OK(clEnqueueMarkerWithWaitList(queue_with(0), 1, &gate, NULL));
  make_round_trips();
}

// The driver has them all, behind a kernel that never ends. The device must have room for a second one.
PROGRAM(work_beside_submitted_commands) {
  cl_command_queue loose = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_kernel nothing = kernel_of("kernel void k() {}", "");
  cl_event endless_launch;
  OK(launch(loose, endless(), 1, 0, NULL, &endless_launch));
  for (long i = 0; i < parameter; i++) OK(launch(loose, nothing, 1, 1, &endless_launch, NULL));
  make_round_trips();
}
