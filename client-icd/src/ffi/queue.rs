//! Command queues, markers and barriers.

use opencl_sys::*;
use telecl_proto::ensure;

use super::args::*;
use super::pointers::*;
use crate::api::{EnqueueArgs, queue};
use crate::objects::Queue;
use crate::objects::handle::publish;

references!(Queue, clRetainCommandQueue, clReleaseCommandQueue);
query!(clGetCommandQueueInfo, queue::info);

creations!(
    fn clCreateCommandQueue(context: cl_context, device: cl_device_id, flags: cl_command_queue_properties) {
        queue::create(get(context)?, get(device)?, flags).map(publish)
    }

    fn clCreateCommandQueueWithProperties(
        context: cl_context,
        device: cl_device_id,
        #[Properties] given: *const cl_queue_properties,
    ) {
        queue::create_with_properties(get(context)?, get(device)?, given.to_vec()).map(publish)
    }
);

calls!(
    fn clSetCommandQueueProperty(
        queue: cl_command_queue,
        flags: cl_command_queue_properties,
        enable: cl_bool,
        #[Out] before: *mut cl_command_queue_properties,
    ) {
        let queue = get::<Queue>(queue)?;
        before.put(queue.flags());
        queue::set_property(&queue, flags, enable != 0)
    }

    fn clSetDefaultDeviceCommandQueue(context: cl_context, device: cl_device_id, queue: cl_command_queue) {
        queue::set_default(get(context)?, get(device)?, get(queue))
    }

    fn clFlush(queue: cl_command_queue) {
        queue::flush(&*get(queue)?)
    }

    fn clFinish(queue: cl_command_queue) {
        queue::finish(&*get(queue)?)
    }

    fn clEnqueueMarkerWithWaitList(
        queue: cl_command_queue,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| queue::marker(args, false))
    }

    fn clEnqueueBarrierWithWaitList(
        queue: cl_command_queue,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| queue::marker(args, true))
    }

    fn clEnqueueMarker(queue: cl_command_queue, #[Out] event: *mut cl_event) {
        enqueue(queue, In::NULL, event, |args| {
            ensure(args.wants_event, CL_INVALID_VALUE).and_then(|()| queue::marker(args, false))
        })
    }

    fn clEnqueueBarrier(queue: cl_command_queue) {
        enqueue(queue, In::NULL, Out::NULL, |args| queue::marker(args, true))
    }

    fn clEnqueueWaitForEvents(queue: cl_command_queue, n: cl_uint, #[In(n)] waits: *const cl_event) {
        queue::marker(EnqueueArgs::new(get(queue)?, some_objects(waits), false)?, true).map(drop)
    }
);
