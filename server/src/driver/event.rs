//! Events.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;

use opencl_sys::*;
use telecl_proto::{ClResult, check};

owned!(Handle, cl_event, clReleaseEvent);

pub struct Event {
    handle: Handle,
    /// Several commands may share it, and asking takes a GPU's driver nearly a microsecond.
    has_completed: Cell<bool>,
}

/// An event for another thread to look at.
pub struct Probe(Event);

impl Probe {
    pub fn has_ended(&self) -> bool {
        self.0.status() <= CL_COMPLETE
    }
}

impl Event {
    pub(super) fn adopt(raw: cl_event) -> Self {
        Self { handle: Handle(raw), has_completed: false.into() }
    }

    pub(super) fn raw(&self) -> cl_event {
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

    /// Has the driver call `callback`, on any thread. Some drivers never do for a command that fails.
    pub fn when_done<F: FnOnce() + Send + 'static>(&self, callback: F) -> ClResult {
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
