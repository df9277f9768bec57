//! Command queues, and the commands that move no bytes. No command blocks.

use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

use super::api::{create, list, query};
use super::{Context, Device, Event, Kernel, Memory};

owned!(Handle, cl_command_queue, clReleaseCommandQueue);

pub struct Queue {
    handle: Handle,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
}

/// What a command waits for, and whether it gets an event of its own.
pub struct Order {
    waits: Vec<cl_event>,
    /// Keeps the events in `waits`.
    events: Vec<Rc<Event>>,
    pub(super) with_event: bool,
}

impl Order {
    pub fn new(events: Vec<Rc<Event>>, with_event: bool) -> Self {
        Self { waits: events.iter().map(|event| event.raw()).collect(), events, with_event }
    }

    pub fn events(&self) -> &[Rc<Event>] {
        &self.events
    }

    /// After `events`, and with an event.
    pub(super) fn after(&self, events: Vec<Rc<Event>>) -> Self {
        Self::new([&self.events[..], &events].concat(), true)
    }

    pub(super) fn enqueue(
        &self,
        call: impl FnOnce(u32, *const cl_event, *mut cl_event) -> ClResult<cl_int>,
    ) -> ClResult<Option<Event>> {
        let mut event = null_mut();
        let out = if self.with_event { &raw mut event } else { null_mut() };
        check(call(self.waits.len() as u32, list(&self.waits), out)?)?;
        ensure(event.is_null() != self.with_event, CL_OUT_OF_RESOURCES)?;
        Ok(self.with_event.then(|| Event::adopt(event)))
    }
}

/// The work-items of a launch.
pub struct Range {
    pub(super) dimensions: u32,
    offset: Option<[usize; 3]>,
    pub global: Option<[usize; 3]>,
    pub local: Option<[usize; 3]>,
}

impl Range {
    pub fn new(
        dimensions: u32,
        offset: Option<[usize; 3]>,
        global: Option<[usize; 3]>,
        local: Option<[usize; 3]>,
    ) -> ClResult<Self> {
        ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
        Ok(Self { dimensions, offset, global, local })
    }

    pub fn dimensions(&self) -> usize {
        self.dimensions as usize
    }

    /// The offset, the global size and the local size.
    pub(super) fn pointers(&self) -> [*const usize; 3] {
        [&self.offset, &self.global, &self.local]
            .map(|sizes| sizes.as_ref().map_or(null(), |sizes| sizes.as_ptr()))
    }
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

    pub fn marker(&self, order: &Order) -> ClResult<Option<Event>> {
        order.enqueue(|n, waits, event| {
            // SAFETY: `Order` passes a list with its length.
            Ok(unsafe { cl!(clEnqueueMarkerWithWaitList(self.raw(), n, waits, event)) })
        })
    }

    pub fn launch(&self, kernel: &Kernel, range: &Range, order: &Order) -> ClResult<Option<Event>> {
        let [offset, global, local] = range.pointers();
        order.enqueue(|n, waits, event| {
            // SAFETY: a range has at most three dimensions.
            Ok(unsafe {
                cl!(clEnqueueNDRangeKernel(
                    self.raw(),
                    kernel.0,
                    range.dimensions,
                    offset,
                    global,
                    local,
                    n,
                    waits,
                    event
                ))
            })
        })
    }

    pub fn migrate(&self, objects: &[Arc<Memory>], flags: u64, order: &Order) -> ClResult<Option<Event>> {
        let objects: Vec<_> = objects.iter().map(|memory| memory.raw()).collect();
        order.enqueue(|n, waits, event| {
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
