//! A program's callbacks, turned into Rust closures.

use std::ffi::{c_char, c_void};

use opencl_sys::*;
use telecl_proto::v1::ContextMessage;
use telecl_proto::{ClResult, ensure};

/// Gets an object's handle: a destructor's callback, or a build's.
pub type ObjectFn = unsafe extern "C" fn(*mut c_void, *mut c_void);

/// Gets a driver's message about a context.
pub type MessageFn = unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void);

/// Gets an event and its status.
pub type EventFn = unsafe extern "C" fn(cl_event, cl_int, *mut c_void);

/// Gets the SVM pointers that it is to free.
pub type FreeFn = unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void);

/// A native kernel.
pub type NativeFn = unsafe extern "C" fn(*mut c_void);

/// A callback, which may be null, with its `user_data`. An entry point declares it with `#[Notify(data)]`.
#[derive(Clone, Copy)]
pub struct Notify<F> {
    function: Option<F>,
    /// The library only hands this pointer back, so any thread may hold it.
    data: usize,
}

impl<F: Copy> Notify<F> {
    /// # Safety
    /// The function is null, or may be called on any thread with `data` and the arguments that the specification
    /// gives it.
    pub unsafe fn wrap(function: &Option<F>, data: *mut c_void) -> Self {
        Self { function: *function, data: data as usize }
    }

    /// Fails if there is `user_data` without a function, which most calls forbid.
    pub fn check(self) -> ClResult {
        ensure(self.function.is_some() || self.data == 0, CL_INVALID_VALUE)
    }
}

impl Notify<ObjectFn> {
    pub fn for_object(self, handle: usize) -> Option<impl FnOnce() + Send + use<>> {
        // SAFETY: the caller of `wrap` has allowed this call.
        self.function.map(|function| move || unsafe { function(handle as _, self.data as _) })
    }
}

impl Notify<MessageFn> {
    pub fn for_messages(self) -> Option<impl Fn(ContextMessage) + Send + Sync + use<>> {
        let function = self.function?;
        Some(move |ContextMessage { text, private_info, .. }| {
            let text = [&text, &[0u8][..]].concat();
            let private =
                if private_info.is_empty() { std::ptr::null() } else { private_info.as_ptr().cast() };
            // SAFETY: the caller of `wrap` has allowed this call, and the text is terminated.
            unsafe { function(text.as_ptr().cast(), private, private_info.len(), self.data as _) }
        })
    }
}

impl Notify<EventFn> {
    /// The closure takes the event's handle and its status.
    pub fn for_event(self) -> Option<impl FnOnce(usize, i32) + Send + use<>> {
        let function = self.function?;
        // SAFETY: the caller of `wrap` has allowed this call.
        Some(move |event: usize, status| unsafe { function(event as _, status, self.data as _) })
    }
}

impl Notify<NativeFn> {
    /// The closure takes the address of a copy of the data.
    pub fn for_copy(self) -> Option<impl FnOnce(usize) + Send + use<>> {
        // SAFETY: the caller of `wrap` has allowed this call.
        self.function.map(|function| move |copy: usize| unsafe { function(copy as _) })
    }
}

impl Notify<FreeFn> {
    pub fn for_pointers(self, queue: usize, mut list: Vec<usize>) -> Option<impl FnOnce() + Send + use<>> {
        let (function, count) = (self.function?, list.len() as cl_uint);
        // SAFETY: the caller of `wrap` has allowed this call, and the list has `count` pointers.
        Some(move || unsafe { function(queue as _, count, list.as_mut_ptr().cast(), self.data as _) })
    }
}
