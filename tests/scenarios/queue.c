// Command queues and their order.
#include "scenario.h"

#define WITH(...) \
  CODE(clCreateCommandQueueWithProperties, context, device, ((cl_queue_properties[]){__VA_ARGS__, 0}))
#define ON_DEVICE (CL_QUEUE_ON_DEVICE | CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)

static bool has_device_queues(void) { return ability(CL_DEVICE_MAX_ON_DEVICE_QUEUES); }

SCENARIO(wrong_queue_properties_are_refused) {
  SPECIFIED(WITH(CL_QUEUE_PROPERTIES, 0, CL_QUEUE_PROPERTIES, 0), CL_INVALID_VALUE);
  SPECIFIED(WITH(0x7777, 1), CL_INVALID_VALUE);
  SPECIFIED(WITH(CL_QUEUE_PROPERTIES, 1 << 20), CL_INVALID_VALUE);
  SPECIFIED(WITH(CL_QUEUE_SIZE, 1024), CL_INVALID_VALUE);
  SPECIFIED(WITH(CL_QUEUE_PROPERTIES, CL_QUEUE_ON_DEVICE), CL_INVALID_VALUE);
  SPECIFIED(WITH(CL_QUEUE_PROPERTIES, ON_DEVICE),
            has_device_queues() ? CL_SUCCESS : CL_INVALID_QUEUE_PROPERTIES);
  SPECIFIED(CODE(clCreateCommandQueue, context, device, ON_DEVICE), CL_INVALID_VALUE);
  EXPECT(WITH(CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE), CL_SUCCESS);
}

SCENARIO(queue_hints_are_checked_and_accepted) {
  for (cl_queue_properties value = 0; value <= 8; value++) {
    cl_int wanted = value == 1 || value == 2 || value == 4 ? CL_SUCCESS : CL_INVALID_VALUE;
    SPECIFIED(WITH(CL_QUEUE_PRIORITY_KHR, value), wanted);
    SPECIFIED(WITH(CL_QUEUE_THROTTLE_KHR, value), wanted);
  }
  SPECIFIED(WITH(CL_QUEUE_PROPERTIES, ON_DEVICE, CL_QUEUE_PRIORITY_KHR, CL_QUEUE_PRIORITY_LOW_KHR),
            CL_INVALID_QUEUE_PROPERTIES);
  SPECIFIED(WITH(CL_QUEUE_THROTTLE_KHR, CL_QUEUE_THROTTLE_LOW_KHR, CL_QUEUE_PROPERTIES, ON_DEVICE),
            CL_INVALID_QUEUE_PROPERTIES);
}

SCENARIO(a_queue_gives_back_its_properties_as_they_were_given) {
  cl_queue_properties given[] = {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0}, got[8];
  size_t size = 99;
  cl_command_queue with = MAKE(clCreateCommandQueueWithProperties, context, device, given);
  OK(clGetCommandQueueInfo(with, CL_QUEUE_PROPERTIES_ARRAY, sizeof got, got, &size));
  REQUIRE(size == sizeof given && !memcmp(given, got, size));
  EXPECT(INFO(clGetCommandQueueInfo, with, CL_QUEUE_PROPERTIES), CL_QUEUE_PROFILING_ENABLE);
  EXPECT(INFO(clGetCommandQueueInfo, with, CL_QUEUE_CONTEXT), context);
  OK(clGetCommandQueueInfo(MAKE(clCreateCommandQueueWithProperties, context, device, NULL),
                           CL_QUEUE_PROPERTIES_ARRAY, 0, NULL, &size));
  EXPECT(size, 0);
  clCreateCommandQueueWithPropertiesKHR_fn create =
      clGetExtensionFunctionAddressForPlatform(platform, "clCreateCommandQueueWithPropertiesKHR");
  SPECIFIED(CODE(create, context, device, given), CL_SUCCESS);
}

SCENARIO(opencl_1_0_can_turn_profiling_on) {
  // Few drivers still have the call.
  if (!remote) return;
  cl_command_queue_properties before = 1;
  cl_event filled;
  OK(clSetCommandQueueProperty(queue, CL_QUEUE_PROFILING_ENABLE, CL_TRUE, &before));
  REQUIRE(before == 0 &&
          INFO(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES) == CL_QUEUE_PROFILING_ENABLE);
  OK(clEnqueueFillBuffer(queue, zeroed(4), "", 1, 0, 4, 0, NULL, &filled));
  OK(clFinish(queue));
  REQUIRE(INFO(clGetEventProfilingInfo, filled, CL_PROFILING_COMMAND_END));
}

SCENARIO(a_blocking_write_on_one_queue_is_seen_on_another) {
  cl_mem buffer = zeroed(4);
  cl_command_queue others[] = {queue_with(0), queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)};
  for (cl_uint round = 1; round <= 400; round++) {
    cl_uint word = round;
    OK(clEnqueueWriteBuffer(others[round % 2], buffer, CL_TRUE, 0, sizeof word, &word, ALONE));
    word = 0;
    OK(clEnqueueReadBuffer(round % 3 ? queue : others[1], buffer, CL_TRUE, 0, sizeof word, &word, ALONE));
    // Intel's runtime lets the read overtake the write.
    SPECIFIED(word, round);
  }
}

SCENARIO(an_out_of_order_queue_runs_past_a_held_command_but_not_past_a_barrier) {
  cl_command_queue any = queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  cl_event gate = MAKE(clCreateUserEvent, context), passing, marked, last;
  cl_mem held = zeroed(4), other = zeroed(4);
  cl_kernel kernel = adder();
  cl_uint word = 0;
  SET(kernel, 0, held);
  SET(kernel, 1, 5);
  OK(launch(any, kernel, 1, 1, &gate, NULL));
  SET(kernel, 0, other);
  OK(launch(any, kernel, 1, 0, NULL, &passing));
  // Some drivers stall behind an unset user event.
  SPECIFIED(clWaitForEvents(1, &passing), CL_SUCCESS);
  OK(clEnqueueMarkerWithWaitList(any, 0, NULL, &marked));
  OK(clEnqueueBarrierWithWaitList(any, ALONE));
  OK(clEnqueueReadBuffer(any, held, CL_FALSE, 0, sizeof word, &word, 0, NULL, &last));
  OK(clFlush(any));
  usleep(20000);
  REQUIRE(status_of(marked) > CL_COMPLETE && status_of(last) > CL_COMPLETE);
  OK(clSetUserEventStatus(gate, CL_COMPLETE));
  OK(clFinish(any));
  EXPECT(word, 5);
  EXPECT(status_of(marked), CL_COMPLETE);
}

SCENARIO(the_markers_and_barriers_of_opencl_1_1_work) {
  cl_event marked;
  OK(clEnqueueMarker(queue, &marked));
  OK(clEnqueueBarrier(queue));
  SPECIFIED(clEnqueueWaitForEvents(queue, 1, &marked), CL_SUCCESS);
  OK(clFinish(queue));
  EXPECT(status_of(marked), CL_COMPLETE);
  EXPECT(INFO(clGetEventInfo, marked, CL_EVENT_COMMAND_TYPE), CL_COMMAND_MARKER);
  SPECIFIED(clEnqueueMarker(queue, NULL), CL_INVALID_VALUE);

  // They must also hold later commands back. Not every driver has clEnqueueWaitForEvents, so only TeleCL is asked.
  if (!remote) return;
  const cl_command_queue_properties order =
      INFO(clGetDeviceInfo, device, CL_DEVICE_QUEUE_PROPERTIES) & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
  for (int by_barrier = 0; by_barrier < 2; by_barrier++) {
    cl_command_queue on = queue_with(order);
    cl_event gate = MAKE(clCreateUserEvent, context), later[2];
    if (by_barrier) OK(clEnqueueFillBuffer(on, zeroed(4), "", 1, 0, 4, 1, &gate, NULL));
    OK(by_barrier ? clEnqueueBarrier(on) : clEnqueueWaitForEvents(on, 1, &gate));
    OK(clEnqueueFillBuffer(on, zeroed(4), "", 1, 0, 4, 0, NULL, &later[0]));
    OK(clEnqueueMarker(on, &later[1]));
    OK(clFlush(on));
    usleep(100000);
    REQUIRE(status_of(later[0]) > CL_COMPLETE && status_of(later[1]) > CL_COMPLETE);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    OK(clWaitForEvents(COUNT(later), later));
  }
}

// The host's memory and two buffers, and what each should hold.
struct model {
  unsigned char *host, *host_copy, *copies[2];
  cl_mem buffers[2];
  cl_kernel kernel;
};

// Reads land in the very memory that later writes take their bytes from.
static cl_event random_command(struct model *model, cl_command_queue on, cl_bool blocks, cl_event after) {
  const uint32_t which = random_below(2), length = 1 + random_below(random_below(3) ? 3000 : 700000),
                 waits = after != NULL;
  const size_t at = random_below(MIB - length),
               near = random_below(MIB - length) / (1 + 200 * random_below(2));
  const cl_event *list = after ? &after : NULL;
  unsigned char *copy = model->copies[which];
  cl_mem buffer = model->buffers[which];
  cl_event event;
  switch (random_below(5)) {
    case 0:
      OK(clEnqueueReadBuffer(on, buffer, blocks, at, length, model->host + near, waits, list, &event));
      memcpy(model->host_copy + near, copy + at, length);
      break;
    case 1:
      OK(clEnqueueWriteBuffer(on, buffer, blocks, at, length, model->host + near, waits, list, &event));
      memcpy(copy + at, model->host_copy + near, length);
      break;
    case 2:
      OK(clEnqueueCopyBuffer(on, buffer, model->buffers[!which], at, near, length, waits, list, &event));
      memcpy(model->copies[!which] + near, copy + at, length);
      break;
    case 3:
      OK(clEnqueueFillBuffer(on, buffer, &length, 1, at, length / 8 + 1, waits, list, &event));
      memset(copy + at, (int)length, length / 8 + 1);
      break;
    default:
      SET(model->kernel, 0, buffer);
      SET(model->kernel, 1, length);
      OK(launch(on, model->kernel, 512, waits, list, &event));
      for (size_t i = 0; i < 512; i++) ((cl_uint *)copy)[i] += length;
  }
  return event;
}

// Each command waits for the one before, so the result is determined.
SCENARIO(random_commands_on_several_queues_agree_with_a_model) {
  // Run directly, NVIDIA's driver and Intel's runtime do not keep to this order on host memory.
  if (!remote) return;
  struct model model = {
      random_bytes(MIB), random_bytes(MIB), {random_bytes(MIB), random_bytes(MIB)}, {NULL}, adder()};
  cl_command_queue queues[] = {queue, queue_with(0), queue_with(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)};
  memcpy(model.host_copy, model.host, MIB);
  for (size_t i = 0; i < 2; i++)
    model.buffers[i] = MAKE(clCreateBuffer, context, CL_MEM_COPY_HOST_PTR, MIB, model.copies[i]);
  for (int round = 0; round < 100; round++) {
    cl_event gate = round % 2 ? MAKE(clCreateUserEvent, context) : NULL, last = gate;
    if (gate) memset(model.host_copy, round, 5000);
    for (int step = 0; step < 25; step++) {
      cl_command_queue on = queues[random_below(3)];
      cl_event before = last;
      last = random_command(&model, on, !gate && random_below(6) == 0, before);
      OK(clFlush(on));
      if (before != gate) OK(clReleaseEvent(before));
    }
    if (gate) {
      memset(model.host, round, 5000);
      OK(clSetUserEventStatus(gate, CL_COMPLETE));
    }
    OK(clWaitForEvents(1, &last));
    REQUIRE(!memcmp(model.host, model.host_copy, MIB));
  }
  for (size_t i = 0; i < 2; i++) EXPECT(contents(model.buffers[i]), digest(model.copies[i], MIB));
}

SCENARIO_IF(has_device_queues, a_kernel_enqueues_on_the_default_queue_and_on_an_argument) {
  cl_queue_properties usual[] = {CL_QUEUE_PROPERTIES, ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT, CL_QUEUE_SIZE,
                                 64 * KIB, 0};
  cl_queue_properties extra[] = {CL_QUEUE_PROPERTIES, ON_DEVICE, 0};
  cl_command_queue first = MAKE(clCreateCommandQueueWithProperties, context, device, usual);
  cl_command_queue second = MAKE(clCreateCommandQueueWithProperties, context, device, extra);
  EXPECT(MAKE(clCreateCommandQueueWithProperties, context, device, usual), first);
  EXPECT(INFO(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE_DEFAULT), first);
  SAME(INFO(clGetCommandQueueInfo, first, CL_QUEUE_SIZE));
  cl_kernel kernel = kernel_of(
      "kernel void k(global int *v, queue_t q) {\n"
      "  enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(4), ^{ atomic_add(v, 1); });\n"
      "  enqueue_kernel(q, CLK_ENQUEUE_FLAGS_WAIT_KERNEL, ndrange_1D(3), ^{ atomic_add(v, 10); });\n}",
      "-cl-std=CL2.0");
  cl_mem sum = zeroed(4);
  SET(kernel, 0, sum);
  SET(kernel, 1, second);
  SPECIFIED(clSetKernelArg(kernel, 1, sizeof queue, &queue), CL_INVALID_DEVICE_QUEUE);
  SPECIFIED(launch(first, kernel, 1, ALONE), CL_INVALID_COMMAND_QUEUE);
  OK(launch(queue, kernel, 1, ALONE));
  EXPECT(first_word(sum), 34);
  OK(clSetDefaultDeviceCommandQueue(context, device, second));
  EXPECT(INFO(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE_DEFAULT), second);
}
