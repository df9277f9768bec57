//! Events.

use std::ffi::c_void;

use opencl_sys::*;

use super::args::*;
use super::callbacks::{EventFn, Notify};
use super::pointers::*;
use crate::api::event;
use crate::objects::Event;
use crate::objects::handle::publish;

references!(Event, clRetainEvent, clReleaseEvent);
query!(clGetEventInfo, event::info);
query!(clGetEventProfilingInfo, event::profiling_info);

creations!(
    fn clCreateUserEvent(context: cl_context) {
        event::create_user(get(context)?).map(publish)
    }
);

calls!(
    fn clSetUserEventStatus(event: cl_event, status: cl_int) {
        event::set_user_status(&*get(event)?, status)
    }

    fn clWaitForEvents(count: cl_uint, #[In(count)] events: *const cl_event) {
        event::wait(&some_objects(events)?)
    }

    fn clSetEventCallback(
        event: cl_event,
        wanted: cl_int,
        #[Notify(data)] notify: Option<EventFn>,
        data: *mut c_void,
    ) {
        event::set_callback(get(event)?, wanted, notify.for_event().ok_or(CL_INVALID_VALUE)?)
    }
);
