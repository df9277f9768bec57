//! Events.

use std::ffi::c_void;

use opencl_sys::*;

use super::args::*;
use crate::api::event;
use crate::objects::Event;
use crate::objects::handle::publish;

type Notify = Option<unsafe extern "C" fn(cl_event, cl_int, *mut c_void)>;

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

    fn clWaitForEvents(count: cl_uint, events: *const cl_event) {
        event::wait(&some_objects(count, events)?)
    }

    fn clSetEventCallback(event: cl_event, wanted: cl_int, notify: Notify, data: *mut c_void) {
        let (event, notify, data) = (get(event)?, notify.ok_or(CL_INVALID_VALUE)?, UserData::new(data));
        event::set_callback(event, wanted, move |event, status| notify(event as _, status, data.get()))
    }
);
