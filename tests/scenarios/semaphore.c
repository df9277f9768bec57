// Binary semaphores. These run only through TeleCL, since a driver may block in a wait that comes before its signal.
#include "scenario.h"

#define KHR(name) ((cl##name##KHR_fn)clGetExtensionFunctionAddressForPlatform(platform, "cl" #name "KHR"))

enum { DEVICE_LIST = 0x2053 };

static bool has_semaphores(void) { return has_extension("cl_khr_semaphore"); }

SCENARIO_IF(has_semaphores, a_semaphore_orders_two_queues) {
  if (!remote) return;
  cl_semaphore_properties_khr given[] = {DEVICE_LIST, (uintptr_t)device, 0, CL_SEMAPHORE_TYPE_KHR, CL_SEMAPHORE_TYPE_BINARY_KHR, 0};
  cl_semaphore_khr semaphore = MAKE(KHR(CreateSemaphoreWithProperties), context, given);
  cl_command_queue other = queue_with(0);
  cl_mem from = zeroed(4), to = zeroed(4);
  EXPECT(ability(CL_DEVICE_SEMAPHORE_TYPES_KHR), CL_SEMAPHORE_TYPE_BINARY_KHR);
  // In the second and the fourth round the wait is enqueued first.
  for (cl_uint round = 1; round < 5; round++) {
    cl_event gate = MAKE(clCreateUserEvent, context), waited;
    for (cl_uint turn = 0; turn < 2; turn++) {
      if (turn == round % 2) {
        OK(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, 0, NULL, &waited));
        OK(clEnqueueCopyBuffer(queue, from, to, 0, 0, 4, ALONE));
      } else {
        OK(clEnqueueFillBuffer(other, from, &round, 4, 0, 4, 1, &gate, NULL));
        OK(KHR(EnqueueSignalSemaphores)(other, 1, &semaphore, NULL, ALONE));
      }
    }
    OK(clFlush(queue));
    usleep(20000);
    REQUIRE(status_of(waited) > CL_COMPLETE);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    EXPECT(first_word(to), round);
    EXPECT(INFO(clGetEventInfo, waited, CL_EVENT_COMMAND_TYPE), CL_COMMAND_SEMAPHORE_WAIT_KHR);
  }
  EXPECT(INFO(KHR(GetSemaphoreInfo), semaphore, CL_SEMAPHORE_PAYLOAD_KHR), 0);
  OK(KHR(EnqueueSignalSemaphores)(queue, 1, &semaphore, NULL, ALONE));
  OK(clFinish(queue));
  EXPECT(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, 1, NULL, NULL), CL_INVALID_EVENT_WAIT_LIST);
  cl_event failed = MAKE(clCreateUserEvent, context);
  OK(clSetUserEventStatus(failed, -1));
  EXPECT(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, 1, &failed, NULL),
         CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
  EXPECT(KHR(EnqueueWaitSemaphores)(queue, 0, &semaphore, NULL, ALONE), CL_INVALID_VALUE);
  EXPECT(INFO(KHR(GetSemaphoreInfo), semaphore, CL_SEMAPHORE_PAYLOAD_KHR), 1);
  EXPECT(KHR(GetSemaphoreHandleForType)(semaphore, device, 0, 0, NULL, NULL), CL_INVALID_OPERATION);
  OK(KHR(ReleaseSemaphore)(semaphore));
  EXPECT(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, ALONE), CL_INVALID_SEMAPHORE_KHR);
  given[4] = 9;
  EXPECT(CODE(KHR(CreateSemaphoreWithProperties), context, given), CL_INVALID_PROPERTY);
  given[3] = 0;
  EXPECT(CODE(KHR(CreateSemaphoreWithProperties), context, given), CL_INVALID_VALUE);
}

static cl_semaphore_khr new_semaphore(void) {
  cl_semaphore_properties_khr given[] = {CL_SEMAPHORE_TYPE_KHR, CL_SEMAPHORE_TYPE_BINARY_KHR, 0};
  return MAKE(KHR(CreateSemaphoreWithProperties), context, given);
}

static void hold_up(cl_event event, cl_int status, void *stage) {
  (void)event, (void)status;
  ++*(atomic_int *)stage;
  await_count(stage, 2);
}

SCENARIO_IF(has_semaphores, a_semaphore_passes_while_a_callback_is_blocked) {
  if (!remote) return;
  static atomic_int stage;
  cl_semaphore_khr semaphore = new_semaphore();
  cl_command_queue other = queue_with(0);
  cl_event marker;
  OK(clEnqueueMarkerWithWaitList(other, 0, NULL, &marker));
  OK(clSetEventCallback(marker, CL_COMPLETE, hold_up, &stage));
  OK(clFlush(other));
  await_count(&stage, 1);
  OK(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, ALONE));
  OK(KHR(EnqueueSignalSemaphores)(other, 1, &semaphore, NULL, ALONE));
  OK(clFlush(other));
  OK(clFinish(queue));
  stage++;
}

SCENARIO_IF(has_semaphores, a_semaphore_forgets_a_signal_that_has_failed) {
  if (!remote) return;
  cl_semaphore_khr semaphore = new_semaphore();
  cl_event gate = MAKE(clCreateUserEvent, context), failed;
  OK(KHR(EnqueueSignalSemaphores)(queue_with(0), 1, &semaphore, NULL, 1, &gate, &failed));
  OK(clSetUserEventStatus(gate, -1));
  REQUIRE(clWaitForEvents(1, &failed) < 0);
  OK(KHR(EnqueueSignalSemaphores)(queue, 1, &semaphore, NULL, ALONE));
  OK(clFinish(queue));
  EXPECT(INFO(KHR(GetSemaphoreInfo), semaphore, CL_SEMAPHORE_PAYLOAD_KHR), 1);
  OK(KHR(EnqueueWaitSemaphores)(queue, 1, &semaphore, NULL, ALONE));
  OK(clFinish(queue));
  EXPECT(INFO(KHR(GetSemaphoreInfo), semaphore, CL_SEMAPHORE_PAYLOAD_KHR), 0);
}
