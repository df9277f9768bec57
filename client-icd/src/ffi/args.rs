//! What many entry points share: looking up handles, answering queries, and enqueuing.

use std::ffi::c_void;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::pointers::{In, InBytes, Out, OutBytes};
use crate::api::{self, EnqueueArgs, Enqueued, Info};
use crate::objects::{Event, Object, handle};

pub fn get<T: Object>(object: *mut c_void) -> ClResult<Arc<T>> {
    handle::get(object as usize)
}

pub fn get_optional<T: Object>(object: *mut c_void) -> ClResult<Option<Arc<T>>> {
    (!object.is_null()).then(|| get(object)).transpose()
}

pub fn objects<T: Object>(handles: In<*mut c_void>) -> ClResult<Vec<Arc<T>>> {
    handles.list()?.map(get).collect()
}

/// Does what `objects` does, for a list that must not be empty.
pub fn some_objects<T: Object>(handles: In<*mut c_void>) -> ClResult<Vec<Arc<T>>> {
    ensure(handles.count() > 0, CL_INVALID_VALUE)?;
    objects(handles)
}

/// Copies the pattern of a fill, if its size is one that the specification allows.
pub fn pattern(value: InBytes) -> ClResult<Bytes> {
    ensure(value.raw().is_some_and(|value| api::buffer::is_pattern_size(value.len())), CL_INVALID_VALUE)?;
    value.to_bytes()
}

/// Gives the answer of a `clGet*Info` call.
pub fn answer(info: Info, value: OutBytes, size_out: Out<usize>) -> ClResult {
    let info = info?;
    value.put(&info)?;
    size_out.put(info.len());
    Ok(())
}

/// Handles the arguments that all `clEnqueue*` calls have, around a command that has a result of its own.
pub fn enqueue_for<T>(
    queue: cl_command_queue,
    waits: In<cl_event>,
    out: Out<cl_event>,
    command: impl FnOnce(EnqueueArgs) -> ClResult<(T, Option<Arc<Event>>)>,
) -> ClResult<T> {
    let waits = objects(waits).map_err(|_| CL_INVALID_EVENT_WAIT_LIST);
    let (result, event) = command(EnqueueArgs::new(get(queue)?, waits, !out.is_null())?)?;
    if let Some(event) = event {
        out.put(handle::publish(event) as _);
    }
    Ok(result)
}

/// Handles the arguments that all `clEnqueue*` calls have, around a command.
pub fn enqueue(
    queue: cl_command_queue,
    waits: In<cl_event>,
    out: Out<cl_event>,
    command: impl FnOnce(EnqueueArgs) -> Enqueued,
) -> ClResult {
    enqueue_for(queue, waits, out, |args| Ok(((), command(args)?)))
}
