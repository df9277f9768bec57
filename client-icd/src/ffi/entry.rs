//! The wrapper around every entry point, and the macros that write it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use opencl_sys::*;
use telecl_proto::ClResult;

use crate::objects::{Destructors, handle};
use crate::{guest, session, stats, sys};

/// Runs the body of an entry point. It refuses a call in a forked child, and turns a panic into an error code. After
/// the release of the program's last object, it waits until the sessions have ended.
pub fn guard<T: Default>(name: &'static str, mut call: impl FnMut() -> ClResult<T>) -> ClResult<T> {
    let mut value = T::default();
    run_guarded(name, &mut || call().map(|given| value = given)).map(|()| value)
}

/// It is not generic, so that the library has one copy of it and not one for each entry point.
fn run_guarded(name: &'static str, call: &mut dyn FnMut() -> ClResult) -> ClResult {
    let _uncancellable = sys::thread::Uncancellable::begin();
    if sys::fork::is_forked() {
        static TOLD: AtomicBool = AtomicBool::new(false);
        if !name.starts_with("clRelease") && !TOLD.swap(true, Ordering::Relaxed) {
            guest::warn(sys::fork::REFUSAL);
        }
        return Err(CL_OUT_OF_RESOURCES);
    }
    guest::as_outermost(|is_outermost| {
        let call = || {
            let result = call();
            let may_wait = || is_outermost || guest::CALLBACKS.is_this_thread();
            if name.starts_with("clRelease") && may_wait() && handle::are_all_released() {
                let has_resumed = || !handle::are_all_released();
                session::await_all_ended(session::Leaver {
                    has_resumed,
                    awaits_destructors: Destructors::are_any_left,
                });
            }
            result
        };
        let call = || stats::within(name, call);
        let call = || if guest::lacks_stack() { guest::on_large_stack(call) } else { call() };
        catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(CL_OUT_OF_HOST_MEMORY))
    })
}

/// Replaces each parameter that has an attribute by the wrapper that the attribute names. The wrappers are in
/// `pointers.rs` and `callbacks.rs`.
macro_rules! wrap {
    ($($(#[$wrapper:ident $(($extra:expr))?])? $argument:ident),*) => {$($(
        // SAFETY: the attribute says what the specification requires the program to pass in this parameter.
        let $argument = unsafe { $wrapper::wrap(&$argument $(, $extra)?) };
    )?)*};
}

/// Defines entry points that return an error code. Each body is safe code that gives a `ClResult`.
macro_rules! calls {
    ($(
        fn $name:ident($($(#[$wrapper:ident $(($extra:expr))?])? $argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type),*) -> cl_int {
            let call = || {
                wrap!($($(#[$wrapper $(($extra))?])? $argument),*);
                $body
            };
            $crate::ffi::entry::guard(stringify!($name), call).err().unwrap_or(CL_SUCCESS)
        }
    )*};
}

/// Defines entry points that return a pointer, and take the place for the error code as one more parameter. Each
/// body is safe code that gives a `ClResult` of the address.
macro_rules! creations {
    ($(
        fn $name:ident($($(#[$wrapper:ident $(($extra:expr))?])? $argument:ident: $type:ty),* $(,)?) $body:block
    )*) => {$(
        pub unsafe extern "C" fn $name($($argument: $type,)* code: *mut cl_int) -> *mut std::ffi::c_void {
            let call = || {
                wrap!($($(#[$wrapper $(($extra))?])? $argument),*);
                $body
            };
            let result: telecl_proto::ClResult<usize> = $crate::ffi::entry::guard(stringify!($name), call);
            wrap!(#[Out] code);
            code.put(result.err().unwrap_or(CL_SUCCESS));
            result.unwrap_or(0) as *mut _
        }
    )*};
}

/// Defines `clRetain*` and `clRelease*` for a kind of object.
macro_rules! references {
    ($type:ty, $retain:ident, $release:ident) => {
        calls! {
            fn $retain(object: *mut std::ffi::c_void) { $crate::objects::handle::retain::<$type>(object as usize) }
            fn $release(object: *mut std::ffi::c_void) { $crate::objects::handle::release::<$type>(object as usize) }
        }
    };
}

/// Defines a `clGet*Info` call that takes one object and the name of a query.
macro_rules! query {
    ($name:ident, $answer:expr) => {
        calls! {
            fn $name(
                object: *mut std::ffi::c_void, name: cl_uint,
                size: usize, #[OutBytes(size)] value: *mut std::ffi::c_void, #[Out] size_out: *mut usize,
            ) {
                $crate::ffi::args::answer($answer(&*$crate::ffi::args::get(object)?, name), value, size_out)
            }
        }
    };
}
