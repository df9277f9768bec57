//! Reading a call's arguments and writing its results. Null is always safe to pass here.

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use crate::api::{self, EnqueueArgs, Enqueued, Info};
use crate::objects::{Object, handle};

/// More pairs than any call has keys, so a longer list is an error whatever follows.
const PROPERTY_PAIRS: usize = 64;

/// A program's `user_data`, which we only hand back.
#[derive(Clone, Copy)]
pub struct UserData(usize);

impl UserData {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer as usize)
    }

    pub fn get(self) -> *mut c_void {
        self.0 as _
    }
}

pub fn get<T: Object>(object: *mut c_void) -> ClResult<Arc<T>> {
    handle::get(object as usize)
}

pub fn get_optional<T: Object>(object: *mut c_void) -> ClResult<Option<Arc<T>>> {
    (!object.is_null()).then(|| get(object)).transpose()
}

/// # Safety
/// `out` is null or can be written.
pub unsafe fn put<T>(out: *mut T, value: T) {
    if !out.is_null() {
        // SAFETY: by the caller's promise.
        unsafe { out.write_unaligned(value) };
    }
}

/// Writes as many of `values` as there is `room` for.
///
/// # Safety
/// `out` is null or has that room.
pub unsafe fn put_all<T>(out: *mut T, room: usize, values: impl IntoIterator<Item = T>) {
    for (index, value) in values.into_iter().take(if out.is_null() { 0 } else { room }).enumerate() {
        // SAFETY: by the caller's promise.
        unsafe { put(out.add(index), value) };
    }
}

/// `None` for null.
///
/// # Safety
/// `items` is null or has `count` of them, for as long as the result is used.
pub unsafe fn slice<'a, T>(items: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: by the caller's promise.
    (!items.is_null() && count <= isize::MAX as usize / size_of::<T>())
        .then(|| unsafe { std::slice::from_raw_parts(items, count) })
}

/// A list whose pointer is null exactly when its count is 0.
///
/// # Safety
/// As for `slice`.
pub unsafe fn list<'a, T>(count: cl_uint, items: *const T) -> ClResult<&'a [T]> {
    ensure(items.is_null() == (count == 0), CL_INVALID_VALUE)?;
    // SAFETY: by the caller's promise.
    Ok(unsafe { slice(items, count as usize) }.unwrap_or_default())
}

/// # Safety
/// As for `slice`.
pub unsafe fn objects<T: Object>(count: cl_uint, handles: *const *mut c_void) -> ClResult<Vec<Arc<T>>> {
    // SAFETY: by the caller's promise.
    unsafe { list(count, handles) }?.iter().map(|&object| get(object)).collect()
}

/// As `objects`, for a list that may not be empty.
///
/// # Safety
/// As for `slice`.
pub unsafe fn some_objects<T: Object>(count: cl_uint, handles: *const *mut c_void) -> ClResult<Vec<Arc<T>>> {
    ensure(count > 0, CL_INVALID_VALUE)?;
    // SAFETY: by the caller's promise.
    unsafe { objects(count, handles) }
}

/// A copy of bytes that may be neither null nor empty.
///
/// # Safety
/// As for `slice`.
pub unsafe fn bytes(data: *const c_void, size: usize) -> ClResult<Bytes> {
    ensure(size <= telecl_proto::limits::PAYLOAD_BYTES, CL_INVALID_VALUE)?;
    // SAFETY: by the caller's promise.
    unsafe { slice(data.cast(), size) }
        .filter(|_| size > 0)
        .map(Bytes::copy_from_slice)
        .ok_or(CL_INVALID_VALUE)
}

/// # Safety
/// As for `slice`.
pub unsafe fn pattern(data: *const c_void, size: usize) -> ClResult<Bytes> {
    ensure(api::buffer::is_pattern_size(size), CL_INVALID_VALUE)?;
    // SAFETY: by the caller's promise.
    unsafe { bytes(data, size) }
}

/// # Safety
/// `text` is null or terminated, for as long as the result is used.
pub unsafe fn text<'a>(text: *const c_char) -> Option<&'a [u8]> {
    // SAFETY: by the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// The first `count` of three sizes, with 0 for the rest.
///
/// # Safety
/// `sizes` is null or has `count` of them.
pub unsafe fn sizes(sizes: *const usize, count: usize) -> Option<[usize; 3]> {
    // SAFETY: by the caller's promise.
    unsafe { slice(sizes, count) }
        .map(|sizes| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0)))
}

/// Keys and values with their closing 0, or nothing for null.
///
/// # Safety
/// `list` is null or has a 0 in the place of a key.
pub unsafe fn properties<T: Copy + Default + PartialEq>(list: *const T) -> Vec<T> {
    let mut properties = Vec::new();
    while !list.is_null() && properties.len() < 2 * PROPERTY_PAIRS {
        // SAFETY: by the caller's promise, since no key so far was 0.
        let word = unsafe { list.add(properties.len()).read_unaligned() };
        properties.push(word);
        if word == T::default() && properties.len() % 2 == 1 {
            break;
        }
    }
    properties
}

/// Gives the answer of a `clGet*Info` call.
///
/// # Safety
/// `value` is null or has `size` bytes, and `size_out` is null or can be written.
pub unsafe fn answer(info: Info, size: usize, value: *mut c_void, size_out: *mut usize) -> ClResult {
    let info = info?;
    ensure(value.is_null() || size >= info.len(), CL_INVALID_VALUE)?;
    // SAFETY: by the caller's promise.
    unsafe {
        if !value.is_null() {
            std::ptr::copy_nonoverlapping(info.as_ptr(), value.cast(), info.len());
        }
        put(size_out, info.len());
    }
    Ok(())
}

/// The arguments that end every `clEnqueue*` call: the wait list with its length, and the place for an event.
pub type Tail = (cl_uint, *const cl_event, *mut cl_event);

/// Runs a command that also has a result of its own.
///
/// # Safety
/// The wait list has its length, and the place for the event is null or can be written.
pub unsafe fn enqueue_for<T>(
    queue: cl_command_queue,
    (count, waits, out): Tail,
    command: impl FnOnce(EnqueueArgs) -> ClResult<(T, Option<Arc<crate::objects::Event>>)>,
) -> ClResult<T> {
    // SAFETY: by the caller's promise.
    let waits = unsafe { objects(count, waits) }.map_err(|_| CL_INVALID_EVENT_WAIT_LIST);
    let (result, event) = command(EnqueueArgs::new(get(queue)?, waits, !out.is_null())?)?;
    if let Some(event) = event {
        // SAFETY: by the caller's promise.
        unsafe { put(out, handle::publish(event) as _) };
    }
    Ok(result)
}

/// # Safety
/// As for `enqueue_for`.
pub unsafe fn enqueue(
    queue: cl_command_queue,
    tail: Tail,
    command: impl FnOnce(EnqueueArgs) -> Enqueued,
) -> ClResult {
    // SAFETY: by the caller's promise.
    unsafe { enqueue_for(queue, tail, |args| Ok(((), command(args)?))) }
}
