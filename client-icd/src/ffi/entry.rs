//! The wrapper around every entry point, and the macros that write it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use opencl_sys::*;
use telecl_proto::ClResult;

use crate::objects::handle;
use crate::{guest, session, stats, sys};

/// Runs one call. No panic crosses into the program.
pub fn guard<T>(name: &'static str, call: impl FnOnce() -> ClResult<T>) -> ClResult<T> {
    if sys::fork::is_forked() {
        static TOLD: AtomicBool = AtomicBool::new(false);
        if !name.starts_with("clRelease") && !TOLD.swap(true, Ordering::Relaxed) {
            guest::warn(
                "OpenCL does not work in a child that was forked while a context existed: fork earlier, or exec",
            );
        }
        return Err(CL_OUT_OF_RESOURCES);
    }
    guest::as_outermost(|is_outermost| {
        let call = || {
            let result = call();
            if is_outermost && name.starts_with("clRelease") && handle::are_all_released() {
                session::await_all_ended(|| !handle::are_all_released());
            }
            result
        };
        catch_unwind(AssertUnwindSafe(|| stats::within(name, call))).unwrap_or(Err(CL_OUT_OF_HOST_MEMORY))
    })
}

/// Entry points that return an error code. Each body gives a `ClResult`.
macro_rules! calls {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> cl_int {
            // SAFETY: the program passes the pointers that the specification asks for.
            #[allow(unused_unsafe)]
            let call = || unsafe { $body };
            $crate::ffi::entry::guard(stringify!($name), call).err().unwrap_or(CL_SUCCESS)
        }
    )*};
}

/// Entry points that return a pointer, and take a place for the error code as one more argument.
/// Each body gives a `ClResult` of the address.
macro_rules! creations {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type,)* code: *mut cl_int) -> *mut std::ffi::c_void {
            // SAFETY: the program passes the pointers that the specification asks for.
            #[allow(unused_unsafe)]
            let call = || unsafe { $body };
            let result: telecl_proto::ClResult<usize> = $crate::ffi::entry::guard(stringify!($name), call);
            // SAFETY: as above.
            unsafe { $crate::ffi::args::put(code, result.err().unwrap_or(CL_SUCCESS)) };
            result.unwrap_or(0) as *mut _
        }
    )*};
}

/// `clRetain*` and `clRelease*` for a kind of object.
macro_rules! references {
    ($type:ty, $retain:ident, $release:ident) => {
        calls! {
            fn $retain(object: *mut std::ffi::c_void) { $crate::objects::handle::retain::<$type>(object as usize) }
            fn $release(object: *mut std::ffi::c_void) { $crate::objects::handle::release::<$type>(object as usize) }
        }
    };
}

/// A `clGet*Info` call that takes one object and a name.
macro_rules! query {
    ($name:ident, $answer:expr) => {
        calls! {
            fn $name(object: *mut std::ffi::c_void, name: cl_uint, size: usize, value: *mut std::ffi::c_void, size_out: *mut usize) {
                $crate::ffi::args::answer($answer(&*$crate::ffi::args::get(object)?, name), size, value, size_out)
            }
        }
    };
}
