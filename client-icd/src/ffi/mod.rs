//! The C boundary: the exported symbols, the dispatch table, and turning each call's pointers into
//! checked types. The entry points trust a program's pointers as far as the specification lets a driver.

#![allow(non_snake_case)]

#[macro_use]
mod entry;
mod accelerator;
mod args;
mod buffer;
mod callbacks;
mod command_buffer;
mod context;
mod dispatch;
mod event;
mod image;
mod kernel;
mod mutable_dispatch;
mod platform;
mod pointers;
mod program;
mod queue;
mod semaphore;
mod svm;
mod unsupported;
mod usm;

use std::ffi::{c_char, c_void};

use opencl_sys::*;

// No slot of the dispatch table refers to an exported function: the loader's own symbol of that name
// could take its place, and would then call itself for ever.

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetExtensionFunctionAddress(name: *const c_char) -> *mut c_void {
    // SAFETY: the inner function requires of its arguments what this one does.
    unsafe { dispatch::clGetExtensionFunctionAddress(name) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clIcdGetPlatformIDsKHR(
    room: cl_uint,
    platforms: *mut cl_platform_id,
    count: *mut cl_uint,
) -> cl_int {
    // SAFETY: the inner function requires of its arguments what this one does.
    unsafe { dispatch::clGetPlatformIDs(room, platforms, count) }
}
