// Commands that the worker holds back until they are ready.
#include "usm.h"

#define LOOSE CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
#define HOLD_NANOSECONDS 600000000

static bool has_loose_queues(void) {
  return INFO(clGetDeviceInfo, device, CL_DEVICE_QUEUE_PROPERTIES) & LOOSE;
}

static cl_kernel adder_of_one(cl_mem counter) {
  cl_kernel kernel = adder();
  SET(kernel, 0, counter);
  SET(kernel, 1, 1);
  return kernel;
}

static cl_ulong time_of(cl_event event, cl_profiling_info name) {
  return INFO(clGetEventProfilingInfo, event, name);
}

// Holds one command of each kind: by its own wait list, and by the order of its queue or a barrier.
static void check_times_of_held_commands(cl_command_queue_properties flags) {
  static char host[4][MIB];
  cl_command_queue on = queue_with(flags | CL_QUEUE_PROFILING_ENABLE);
  cl_command_queue other = queue_with(CL_QUEUE_PROFILING_ENABLE);
  cl_mem buffers[9];
  for (size_t i = 0; i < COUNT(buffers); i++) buffers[i] = zeroed(MIB);
  cl_kernel kernel = adder_of_one(buffers[0]);
  cl_event gate = MAKE(clCreateUserEvent, context), earlier, held[11], *next = held;
  OK(launch(on, kernel, 1, 0, NULL, &earlier));
  OK(clFinish(on));

  OK(launch(on, kernel, 1, 1, &gate, next++));
  OK(clEnqueueBarrierWithWaitList(on, 0, NULL, next++));
  OK(clEnqueueFillBuffer(on, buffers[1], "\1", 1, 0, MIB, 0, NULL, next++));
  OK(clEnqueueCopyBuffer(on, buffers[2], buffers[2], 0, 64, 64, 0, NULL, next++));
  OK(clEnqueueWriteBuffer(on, buffers[3], CL_FALSE, 0, 4, host[0], 0, NULL, next++));
  OK(clEnqueueWriteBuffer(on, buffers[4], CL_FALSE, 0, MIB, host[1], 0, NULL, next++));
  OK(clEnqueueReadBuffer(on, buffers[5], CL_FALSE, 0, 4, host[2], 0, NULL, next++));
  OK(clEnqueueReadBuffer(on, buffers[6], CL_FALSE, 0, MIB, host[3], 0, NULL, next++));
  MAKE(clEnqueueMapBuffer, on, buffers[7], CL_FALSE, CL_MAP_READ, 0, MIB, 0, NULL, next++);
  OK(clEnqueueMarkerWithWaitList(on, 0, NULL, next++));
  OK(launch(other, kernel, 1, 1, held, next++));
  // Once this has been answered, the worker has them all.
  SPECIFIED(first_word(buffers[8]), 0);
  usleep(HOLD_NANOSECONDS / 1000);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clWaitForEvents(COUNT(held), held));

  for (size_t i = 0; remote && i < COUNT(held); i++) {
    const cl_ulong queued = time_of(held[i], CL_PROFILING_COMMAND_QUEUED);
    // NVIDIA's driver gives no times for a marker that has nothing to wait for.
    cl_command_type type = (cl_command_type)INFO(clGetEventInfo, held[i], CL_EVENT_COMMAND_TYPE);
    if (!queued && (type == CL_COMMAND_MARKER || type == CL_COMMAND_BARRIER)) continue;
    REQUIRE(queued >= time_of(earlier, CL_PROFILING_COMMAND_QUEUED));
    REQUIRE(queued + HOLD_NANOSECONDS / 2 <= time_of(held[i], CL_PROFILING_COMMAND_START));
    for (cl_profiling_info name = CL_PROFILING_COMMAND_QUEUED; name < CL_PROFILING_COMMAND_END; name++)
      REQUIRE(time_of(held[i], name) <= time_of(held[i], name + 1));
    if (!flags && i > 0 && i < COUNT(held) - 1)
      REQUIRE(queued >= time_of(held[i - 1], CL_PROFILING_COMMAND_QUEUED));
  }
}

SCENARIO(held_commands_of_each_kind_were_queued_when_they_were_enqueued) { check_times_of_held_commands(0); }

SCENARIO_IF(has_loose_queues, commands_behind_a_barrier_were_queued_when_they_were_enqueued) {
  check_times_of_held_commands(LOOSE);
}

// There are more of them than the worker submits in one go. Each waits for a user event and for the one
// before it, in any of the queues, and the user events are set in a random order.
SCENARIO_IF(has_loose_queues, many_held_commands_run_in_their_order) {
  enum { COMMANDS = 1500 };
  static cl_event gates[COMMANDS];
  cl_command_queue queues[] = {queue, queue_with(0), queue_with(LOOSE), queue_with(LOOSE)};
  cl_kernel kernel = kernel_of("kernel void k(global uint *v, uint n) { *v = *v * 31 + n; }", "");
  cl_mem hash = zeroed(4);
  cl_event last = NULL;
  cl_uint expected = 0;
  SET(kernel, 0, hash);
  for (cl_uint i = 0; i < COMMANDS; i++) {
    const cl_event waits[] = {MAKE(clCreateUserEvent, context), last};
    const uint32_t place = random_below(i + 1);
    gates[i] = gates[place];
    gates[place] = waits[0];
    SET(kernel, 1, i);
    OK(launch(queues[random_below(COUNT(queues))], kernel, 1, last ? 2 : 1, waits, &last));
    expected = expected * 31 + i;
  }
  for (size_t i = 0; i < COUNT(queues); i++) OK(clFlush(queues[i]));
  for (size_t i = 0; i < COMMANDS; i++) OK(clSetUserEventStatus(gates[i], CL_COMPLETE));
  OK(clWaitForEvents(1, &last));
  EXPECT(first_word(hash), expected);
}

// There are more allocations than the client lists one by one.
SCENARIO_IF(has_fine_svm, each_held_launch_sees_what_was_written_before_its_user_event) {
  enum { LAUNCHES = 200 };
  cl_kernel kernel = adder();
  cl_uint *words[LAUNCHES];
  cl_event gates[LAUNCHES];
  SET(kernel, 1, 1);
  for (size_t i = 0; i < LAUNCHES; i++) {
    point(kernel, 0, FINE, words[i] = allocate(FINE, 4));
    gates[i] = MAKE(clCreateUserEvent, context);
    OK(launch(queue, kernel, 1, 1, &gates[i], NULL));
  }
  for (cl_uint i = 0; i < LAUNCHES; i++) {
    const cl_uint index = i < LAUNCHES / 2 ? LAUNCHES - 1 - i : i - LAUNCHES / 2;
    *words[index] = 1000 + index;
    OK(clSetUserEventStatus(gates[index], CL_COMPLETE));
  }
  OK(clFinish(queue));
  for (size_t i = 0; i < LAUNCHES; i++) EXPECT(*words[i], 1001 + i);
}

// Prints how many of `parameter` short kernels had ended when the first was seen to.
PROGRAM(count_the_first_ends) {
  cl_command_queue loose = queue_with(LOOSE);
  cl_kernel kernel = kernel_of("kernel void k() {}", "");
  cl_event gate = MAKE(clCreateUserEvent, context), events[parameter];
  OK(launch(loose, kernel, 1, ALONE));
  OK(clFinish(loose));
  for (long i = 0; i < parameter; i++) OK(launch(loose, kernel, 1, 1, &gate, &events[i]));
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  long ended = 0;
  while (!ended) {
    usleep(5000);
    for (long i = 0; i < parameter; i++) ended += status_of(events[i]) == CL_COMPLETE;
  }
  // Ends that were reported together may have been arriving during the count.
  usleep(50000);
  ended = 0;
  for (long i = 0; i < parameter; i++) ended += status_of(events[i]) == CL_COMPLETE;
  printf("%ld\n", ended);
}

PROGRAM(time_a_held_marker) {
  cl_event gate = MAKE(clCreateUserEvent, context), event;
  cl_command_queue profiled = queue_with(CL_QUEUE_PROFILING_ENABLE);
  OK(clEnqueueMarkerWithWaitList(profiled, 1, &gate, &event));
  OK(clFlush(profiled));
  // The marker has arrived once this has returned.
  first_word(zeroed(4));
  usleep(100000);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(profiled));
  const cl_ulong start = INFO(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START);
  REQUIRE(start >= INFO(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_QUEUED) + 90000000);
  OK(clEnqueueMarkerWithWaitList(profiled, 0, NULL, &event));
  OK(clFinish(profiled));
  REQUIRE(INFO(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START) >= start);
}
