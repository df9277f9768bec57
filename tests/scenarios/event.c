// Events, user events, callbacks and profiling.
#include "scenario.h"

SCENARIO(a_write_that_waits_for_a_user_event_takes_the_later_bytes) {
  const size_t sizes[] = {4, 40 * MIB};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    cl_event gate = MAKE(clCreateUserEvent, context);
    cl_mem first = zeroed(sizes[i]), second = zeroed(sizes[i]), aside = zeroed(sizes[i]);
    unsigned char *host = random_bytes(sizes[i]);
    OK(clEnqueueWriteBuffer(queue, first, CL_FALSE, 0, sizes[i], host, 1, &gate, NULL));
    OK(clEnqueueWriteBuffer(queue, second, CL_FALSE, 0, sizes[i], host, ALONE));
    OK(clFlush(queue));
    // Meanwhile another queue is not held up.
    SPECIFIED(clEnqueueWriteBuffer(queue_with(0), aside, CL_TRUE, 0, sizes[i], host, ALONE), CL_SUCCESS);
    memset(host, 7, sizes[i]);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    // NVIDIA's driver copies a small write's bytes at once.
    SPECIFIED(contents(first), digest(host, sizes[i]));
    SPECIFIED(contents(second), digest(host, sizes[i]));
    OK(clFinish(queue));
    free(host);
  }
}

SCENARIO(a_write_takes_the_bytes_of_an_earlier_read) {
  const size_t sizes[] = {4, 3 * MIB};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    unsigned char *start = random_bytes(sizes[i]), *host = random_bytes(sizes[i]);
    cl_mem from = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, sizes[i], start), to = zeroed(sizes[i]);
    OK(clEnqueueReadBuffer(queue, from, CL_FALSE, 0, sizes[i], host, ALONE));
    OK(clEnqueueWriteBuffer(queue, to, CL_FALSE, 0, sizes[i], host, ALONE));
    SPECIFIED(contents(to), digest(start, sizes[i]));
    OK(clFinish(queue));
    free(start);
    free(host);
  }
}

SCENARIO(the_last_of_several_reads_into_the_same_memory_wins) {
  unsigned char *host = random_bytes(MIB), *wanted = random_bytes(MIB);
  cl_mem blank = zeroed(MIB), last = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, MIB, wanted);
  for (int round = 0; round < 100; round++) {
    OK(clEnqueueReadBuffer(queue, blank, CL_FALSE, 0, round % 2 ? MIB : 100, host, ALONE));
    OK(clEnqueueReadBuffer(queue, last, CL_TRUE, 0, 300 * KIB, host, ALONE));
    REQUIRE(!memcmp(host, wanted, 300 * KIB));
  }
  free(host);
  free(wanted);
}

static void *finish(void *held) {
  OK(clFinish(held));
  return NULL;
}

SCENARIO(one_thread_in_finish_does_not_hold_up_another) {
  cl_command_queue held = queue_with(0);
  cl_event gate = MAKE(clCreateUserEvent, context);
  pthread_t waiter;
  OK(clEnqueueMarkerWithWaitList(held, 1, &gate, NULL));
  OK(pthread_create(&waiter, NULL, finish, held));
  usleep(50000);
  cl_kernel kernel = adder();
  cl_mem counter = zeroed(MIB);
  SET(kernel, 0, counter);
  SET(kernel, 1, 2);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(counter), 2);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(pthread_join(waiter, NULL));
}

static atomic_int calls, seen;
static void note_status(cl_event event, cl_int status, void *data) {
  (void)event, (void)data;
  seen = status;
  calls++;
}

SCENARIO(a_failed_user_event_fails_its_callbacks_and_what_waits_for_it) {
  // Drivers differ here, and some abort.
  if (!remote) return;
  cl_event gate = MAKE(clCreateUserEvent, context), written, marked;
  cl_mem buffer = zeroed(MIB);
  unsigned char *host = random_bytes(MIB);
  OK(clSetEventCallback(gate, CL_COMPLETE, note_status, NULL));
  OK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, MIB, host, 1, &gate, &written));
  OK(clEnqueueMarkerWithWaitList(queue_with(0), 1, &written, &marked));
  OK(clSetUserEventStatus(gate, -42));
  EXPECT(clSetUserEventStatus(gate, CL_COMPLETE), CL_INVALID_OPERATION);
  await_count(&calls, 1);
  EXPECT(seen, -42);
  EXPECT(clWaitForEvents(1, &marked), CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  REQUIRE(status_of(written) < 0 && status_of(marked) < 0);
  EXPECT(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, MIB, host, 1, &gate, NULL),
         CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT(first_word(buffer), 0);
  EXPECT(calls, 1);
  free(host);
}

static void pass_on(cl_event event, cl_int status, void *next) {
  OK(clSetUserEventStatus(next, status));
  OK(clReleaseEvent(next));
  OK(clReleaseEvent(event));
  calls++;
}

SCENARIO(a_callback_may_set_a_user_event_and_release_events) {
  cl_event marked;
  OK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &marked));
  for (int i = 0; i < 20; i++) {
    cl_event next = MAKE(clCreateUserEvent, context), before = marked;
    OK(clEnqueueMarkerWithWaitList(queue, 1, &next, &marked));
    OK(clSetEventCallback(before, CL_COMPLETE, pass_on, next));
  }
  OK(clFinish(queue));
  await_count(&calls, 20);
}

static atomic_int heard[CL_SUBMITTED + 1];
static void count_status(cl_event event, cl_int status, void *registered) {
  (void)event;
  heard[(intptr_t)registered] += status == (intptr_t)registered ? 1 : 100;
}

SCENARIO(each_status_has_its_callback) {
  cl_event gate = MAKE(clCreateUserEvent, context), filled;
  OK(clEnqueueFillBuffer(queue, zeroed(4), "", 1, 0, 4, 1, &gate, &filled));
  for (cl_int status = CL_SUBMITTED; status >= CL_COMPLETE; status--)
    OK(clSetEventCallback(filled, status, note_status, NULL));
  // By the specification, each callback is given the status that it was registered for.
  for (intptr_t status = CL_SUBMITTED; remote && status >= CL_COMPLETE; status--)
    OK(clSetEventCallback(filled, (cl_int)status, count_status, (void *)status));
  EXPECT(clSetEventCallback(filled, CL_QUEUED, note_status, NULL), CL_INVALID_VALUE);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(queue));
  await_count(&calls, 3);
  OK(clSetEventCallback(filled, CL_COMPLETE, note_status, NULL));
  await_count(&calls, 4);
  for (size_t status = 0; remote && status < COUNT(heard); status++) await_count(&heard[status], 1);
}

SCENARIO(polling_alone_reaches_completion_with_the_data_in_place) {
  unsigned char *start = random_bytes(8 * MIB), *got = random_bytes(8 * MIB);
  cl_mem buffer = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, 8 * MIB, start);
  cl_command_queue other = queue_with(0);
  cl_event read, after;
  OK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, 8 * MIB, got, 0, NULL, &read));
  OK(clEnqueueMarkerWithWaitList(other, 1, &read, &after));
  OK(clFlush(queue));
  OK(clFlush(other));
  while (status_of(after) > CL_COMPLETE) continue;
  REQUIRE(!memcmp(start + 7 * MIB, got + 7 * MIB, MIB) && !memcmp(start, got, 8 * MIB));
  EXPECT(status_of(read), CL_COMPLETE);
  free(start);
  free(got);
}

// The shortest time on the device of eight writes of this size.
static cl_ulong time_of_a_write(cl_command_queue timed, size_t size) {
  void *host = calloc(1, size);
  cl_mem buffer = zeroed(size);
  cl_ulong shortest = CL_ULONG_MAX;
  for (int i = 0; i < 8; i++) {
    cl_event event;
    OK(clEnqueueWriteBuffer(timed, buffer, CL_TRUE, 0, size, host, 0, NULL, &event));
    OK(clWaitForEvents(1, &event));
    const cl_ulong time = INFO(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_END) -
                          INFO(clGetEventProfilingInfo, event, CL_PROFILING_COMMAND_START);
    if (time < shortest) shortest = time;
  }
  free(host);
  return shortest;
}

SCENARIO(profiling_times_are_in_order_and_cover_a_whole_transfer) {
  cl_command_queue timed = queue_with(CL_QUEUE_PROFILING_ENABLE);
  unsigned char *host = random_bytes(4 * MIB);
  cl_mem buffer = zeroed(4 * MIB);
  cl_kernel kernel = adder();
  cl_event events[4], untimed;
  cl_ulong time = 0, previous_end = 0;
  SET(kernel, 0, buffer);
  SET(kernel, 1, 1);
  OK(clEnqueueWriteBuffer(timed, buffer, CL_TRUE, 0, 4, host, 0, NULL, &events[0]));
  OK(clEnqueueWriteBuffer(timed, buffer, CL_FALSE, 0, 4 * MIB, host, 0, NULL, &events[1]));
  OK(launch(timed, kernel, 100, 0, NULL, &events[2]));
  OK(clEnqueueReadBuffer(timed, buffer, CL_TRUE, 0, 4 * MIB, host, 0, NULL, &events[3]));
  for (size_t i = 0; i < COUNT(events); i++) {
    cl_ulong times[4];
    for (cl_uint step = 0; step < 4; step++)
      times[step] = INFO(clGetEventProfilingInfo, events[i], CL_PROFILING_COMMAND_QUEUED + step);
    REQUIRE(times[0] > 0 && times[0] <= times[1] && times[1] <= times[2] && times[2] <= times[3] &&
            previous_end <= times[3]);
    previous_end = times[3];
    SAME(INFO(clGetEventInfo, events[i], CL_EVENT_COMMAND_TYPE));
  }
  // The larger write has 128 chunks. If its times covered only one of them, it would seem to take no longer.
  SPECIFIED(time_of_a_write(timed, 32 * MIB) > 4 * time_of_a_write(timed, 256 * KIB), true);
  OK(launch(queue, kernel, 1, 0, NULL, &untimed));
  OK(clFinish(queue));
  SPECIFIED(clGetEventProfilingInfo(untimed, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL),
            CL_PROFILING_INFO_NOT_AVAILABLE);
  free(host);
}

SCENARIO(profiling_needs_a_queue_that_asks_for_it) {
  cl_event event;
  OK(clEnqueueFillBuffer(queue, zeroed(4), "x", 1, 0, 4, 0, NULL, &event));
  OK(clFinish(queue));
  SPECIFIED(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, 8, &(cl_ulong){0}, NULL),
            CL_PROFILING_INFO_NOT_AVAILABLE);
  EXPECT(INFO(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES), 0);
}
