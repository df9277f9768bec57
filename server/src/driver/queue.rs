//! Command queues, markers, barriers and migrations. No command of this module or its siblings blocks.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

use super::api::{create, list, query};
use super::context::Context;
use super::device::Device;
use super::event::{Event, EventArgs};
use super::memory::Memory;

owned!(Handle, cl_command_queue, clReleaseCommandQueue);

pub struct Queue {
    handle: Handle,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
}

impl Queue {
    pub fn new(context: Arc<Context>, device: Arc<Device>, flags: u64, properties: &[u64]) -> ClResult<Self> {
        let (owner, target) = (context.raw(), device.raw);
        // A host queue's properties are hints, which an OpenCL 1.2 driver can do without.
        let raw =
            if flags & CL_QUEUE_ON_DEVICE == 0 && (properties.is_empty() || device.needs((2, 0)).is_err()) {
                // SAFETY: the call takes only numbers.
                create(|code| Ok(unsafe { cl!(clCreateCommandQueue(owner, target, flags, code)) }))?
            } else {
                device.needs((2, 0))?;
                ensure(properties.len().is_multiple_of(2), CL_INVALID_VALUE)?;
                let all = [&[CL_QUEUE_PROPERTIES.into(), flags], properties, &[0]].concat();
                create(|code| {
                    // SAFETY: the list is whole pairs and a terminator.
                    Ok(unsafe { cl!(clCreateCommandQueueWithProperties(owner, target, all.as_ptr(), code)) })
                })?
            };
        Ok(Self { handle: Handle(raw), context, device })
    }

    pub(super) fn raw(&self) -> cl_command_queue {
        self.handle.0
    }

    /// The driver's queue alone, which does not keep the `Context`.
    pub(super) fn into_handle(self) -> Handle {
        self.handle
    }

    pub fn info(&self, name: u32) -> ClResult<Vec<u8>> {
        query(|size, value, out| {
            // SAFETY: the queue is live, and `query` passes a buffer with its size.
            Ok(unsafe { cl!(clGetCommandQueueInfo(self.raw(), name, size, value, out)) })
        })
    }

    pub fn make_default(&self) -> ClResult {
        self.device.needs((2, 1))?;
        // SAFETY: all three objects are live.
        check(unsafe { cl!(clSetDefaultDeviceCommandQueue(self.context.raw(), self.device.raw, self.raw())) })
    }

    pub fn flush(&self) -> ClResult {
        // SAFETY: the queue is live.
        check(unsafe { cl!(clFlush(self.raw())) })
    }

    /// Unlike the other calls, this waits for the device.
    pub fn finish(&self) -> ClResult {
        // SAFETY: the queue is live.
        check(unsafe { cl!(clFinish(self.raw())) })
    }

    pub fn marker(&self, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        args.enqueue(|n, waits, event| {
            // SAFETY: `enqueue` passes a list with its length.
            Ok(unsafe { cl!(clEnqueueMarkerWithWaitList(self.raw(), n, waits, event)) })
        })
    }

    pub fn barrier(&self, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        args.enqueue(|n, waits, event| {
            // SAFETY: `enqueue` passes a list with its length.
            Ok(unsafe { cl!(clEnqueueBarrierWithWaitList(self.raw(), n, waits, event)) })
        })
    }

    pub fn migrate(
        &self,
        objects: &[Arc<Memory>],
        flags: u64,
        args: EventArgs<Event>,
    ) -> ClResult<Option<Event>> {
        let objects: Vec<_> = objects.iter().map(|memory| memory.raw()).collect();
        args.enqueue(|n, waits, event| {
            // SAFETY: the list is passed with its length.
            Ok(unsafe {
                cl!(clEnqueueMigrateMemObjects(
                    self.raw(),
                    objects.len() as u32,
                    list(&objects),
                    flags,
                    n,
                    waits,
                    event
                ))
            })
        })
    }
}
