//! Contexts.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::ContextMessage;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use crate::api::context;
use crate::objects::handle::publish;
use crate::objects::{Context, Object};
use crate::session::Listener;
use crate::session::callbacks::Callback;

type Notify = Option<unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void)>;

/// A callback that takes an object's handle.
pub type ObjectCallback = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;

unsafe fn listener(notify: Notify, data: *mut c_void) -> ClResult<Option<Listener>> {
    ensure(notify.is_some() || data.is_null(), CL_INVALID_VALUE)?;
    let data = UserData::new(data);
    Ok(notify.map(|notify| -> Listener {
        Arc::new(move |ContextMessage { text, private_info, .. }| {
            let text = [&text, &[0u8][..]].concat();
            let private =
                if private_info.is_empty() { std::ptr::null() } else { private_info.as_ptr().cast() };
            // SAFETY: the program gave this function for such messages, and the text is terminated.
            unsafe { notify(text.as_ptr().cast(), private, private_info.len(), data.get()) }
        })
    }))
}

/// # Safety
/// `notify` may be called with the object's handle and `data`.
pub unsafe fn destructor(
    object: &impl Object,
    notify: ObjectCallback,
    data: *mut c_void,
) -> ClResult<Callback> {
    let (notify, address, data) = (notify.ok_or(CL_INVALID_VALUE)?, object.address(), UserData::new(data));
    // SAFETY: by the caller's promise.
    Ok(Box::new(move || unsafe { notify(address as _, data.get()) }))
}

references!(Context, clRetainContext, clReleaseContext);
query!(clGetContextInfo, context::info);

creations!(
    fn clCreateContext(
        given: *const cl_context_properties,
        count: cl_uint,
        devices: *const cl_device_id,
        notify: Notify,
        data: *mut c_void,
    ) {
        context::create(properties(given), some_objects(count, devices)?, listener(notify, data)?)
            .map(publish)
    }

    fn clCreateContextFromType(
        given: *const cl_context_properties,
        wanted: cl_device_type,
        notify: Notify,
        data: *mut c_void,
    ) {
        context::create_from_type(properties(given), wanted, listener(notify, data)?).map(publish)
    }
);

calls!(
    fn clSetContextDestructorCallback(context: cl_context, notify: ObjectCallback, data: *mut c_void) {
        let context = get::<Context>(context)?;
        destructor(&*context, notify, data).map(|callback| context.destructors.add(callback))
    }
);
