//! Events.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::rc::Rc;

use opencl_sys::*;
use telecl_proto::{ClResult, check, ensure};

use super::api::list;

owned!(Handle, cl_event, clReleaseEvent);

pub struct Event {
    handle: Handle,
    /// Completion is remembered, because several commands may share an event, and asking takes a GPU's driver nearly
    /// a microsecond.
    has_completed: Cell<bool>,
}

/// The arguments about events that every `clEnqueue*` call ends with.
pub struct EventArgs<'a, E> {
    pub wait_list: &'a [Rc<E>],
    /// Whether the command gets an event of its own.
    pub with_event: bool,
}

impl<E> Clone for EventArgs<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for EventArgs<'_, E> {}

impl EventArgs<'_, Event> {
    /// Gives `call` the wait list's length, the wait list, and the place for the event.
    pub(super) fn enqueue(
        self,
        call: impl FnOnce(u32, *const cl_event, *mut cl_event) -> ClResult<cl_int>,
    ) -> ClResult<Option<Event>> {
        let waits: Vec<_> = self.wait_list.iter().map(|event| event.raw()).collect();
        let mut event = null_mut();
        let out = if self.with_event { &raw mut event } else { null_mut() };
        check(call(waits.len() as u32, list(&waits), out)?)?;
        ensure(event.is_null() != self.with_event, CL_OUT_OF_RESOURCES)?;
        Ok(self.with_event.then(|| Event::adopt(event)))
    }
}

/// An event for another thread to look at.
pub struct Probe(Event);

impl Probe {
    pub fn has_finished(&self) -> bool {
        self.0.status() <= CL_COMPLETE
    }
}

impl Event {
    fn adopt(raw: cl_event) -> Self {
        Self { handle: Handle(raw), has_completed: false.into() }
    }

    fn raw(&self) -> cl_event {
        self.handle.0
    }

    /// The execution status. A failure to get it counts as the command's failure.
    pub fn status(&self) -> i32 {
        let ask = || {
            let mut status = 0i32;
            let out = (&raw mut status).cast();
            // SAFETY: `out` has room for the 4 bytes.
            check(unsafe {
                cl!(clGetEventInfo(self.raw(), CL_EVENT_COMMAND_EXECUTION_STATUS, 4, out, null_mut()))
            })?;
            Ok(status)
        };
        let status = if self.has_completed.get() { CL_COMPLETE } else { ask().unwrap_or_else(|code| code) };
        self.has_completed.set(status == CL_COMPLETE);
        status
    }

    /// The profiling times in order, up to the first that the driver does not have.
    pub fn times(&self) -> Vec<u64> {
        let ask = |name| -> ClResult<u64> {
            let mut time = 0u64;
            // SAFETY: `time` has room for the 8 bytes.
            check(unsafe {
                cl!(clGetEventProfilingInfo(self.raw(), name, 8, (&raw mut time).cast(), null_mut()))
            })?;
            Ok(time)
        };
        (CL_PROFILING_COMMAND_QUEUED..=CL_PROFILING_COMMAND_COMPLETE)
            .map_while(|name| ask(name).ok())
            .collect()
    }

    pub fn probe(&self) -> ClResult<Probe> {
        // SAFETY: the event is live, and the new value owns the new reference.
        check(unsafe { cl!(clRetainEvent(self.raw())) }).map(|()| Probe(Self::adopt(self.raw())))
    }

    /// Has the driver call `callback`, on any thread. Some drivers never do so for a command that fails.
    pub fn when_finished<F: FnOnce() + Send + 'static>(&self, callback: F) -> ClResult {
        unsafe extern "C" fn call<F: FnOnce()>(_: cl_event, _: cl_int, callback: *mut c_void) {
            // SAFETY: this is the box that was passed below, and a driver calls back at most once.
            let callback = unsafe { Box::from_raw(callback.cast::<F>()) };
            callback();
        }
        let callback = Box::into_raw(Box::new(callback)).cast();
        // SAFETY: `call` takes the box over. It is leaked if the driver refuses.
        check(unsafe { cl!(clSetEventCallback(self.raw(), CL_COMPLETE, Some(call::<F>), callback)) })
    }
}
