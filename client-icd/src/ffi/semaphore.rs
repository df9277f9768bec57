//! `cl_khr_semaphore`.

use std::ffi::c_void;

use opencl_sys::*;

use super::args::*;
use super::pointers::*;
use crate::api::semaphore;
use crate::objects::Semaphore;
use crate::objects::handle::publish;

references!(Semaphore, clRetainSemaphoreKHR, clReleaseSemaphoreKHR);
query!(clGetSemaphoreInfoKHR, semaphore::info);

creations!(
    fn clCreateSemaphoreWithPropertiesKHR(context: cl_context, #[Properties] given: *const u64) {
        semaphore::create(get(context)?, given.to_vec_with_list(Some(semaphore::DEVICE_LIST))).map(publish)
    }
);

/// Defines the entry point for signals or for waits. A binary semaphore has no use for a payload.
macro_rules! operation {
    ($name:ident, $operation:path) => {
        calls! {
            fn $name(
                queue: cl_command_queue, count: cl_uint, #[In(count)] semaphores: *const *mut c_void, _payloads: *const u64,
                n: cl_uint, #[In(n)] waits: *const cl_event, #[Out] event: *mut cl_event,
            ) {
                enqueue(queue, waits, event, |args| $operation(args, &some_objects(semaphores)?))
            }
        }
    };
}

operation!(clEnqueueSignalSemaphoresKHR, semaphore::signal);
operation!(clEnqueueWaitSemaphoresKHR, semaphore::wait);
