//! Contexts.

use std::ffi::c_void;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;

use super::args::*;
use super::callbacks::{MessageFn, Notify, ObjectFn};
use super::pointers::*;
use crate::api::context;
use crate::objects::handle::{Claim, publish};
use crate::objects::{Context, Object};
use crate::session::Listener;

fn listener(notify: Notify<MessageFn>) -> ClResult<Option<Listener>> {
    notify.check()?;
    Ok(notify.for_messages().map(|listener| Arc::new(listener) as _))
}

references!(Context, clRetainContext, clReleaseContext);
query!(clGetContextInfo, context::info);

creations!(
    fn clCreateContext(
        #[Properties] given: *const cl_context_properties,
        count: cl_uint,
        #[In(count)] devices: *const cl_device_id,
        #[Notify(data)] notify: Option<MessageFn>,
        data: *mut c_void,
    ) {
        let _claim = Claim::begin();
        context::create(given.to_vec(), some_objects(devices)?, listener(notify)?).map(publish)
    }

    fn clCreateContextFromType(
        #[Properties] given: *const cl_context_properties,
        wanted: cl_device_type,
        #[Notify(data)] notify: Option<MessageFn>,
        data: *mut c_void,
    ) {
        let _claim = Claim::begin();
        context::create_from_type(given.to_vec(), wanted, listener(notify)?).map(publish)
    }
);

calls!(
    fn clSetContextDestructorCallback(
        context: cl_context,
        #[Notify(data)] notify: Option<ObjectFn>,
        data: *mut c_void,
    ) {
        let context = get::<Context>(context)?;
        context.destructors.add(Box::new(notify.for_object(context.address()).ok_or(CL_INVALID_VALUE)?));
        Ok(())
    }
);
