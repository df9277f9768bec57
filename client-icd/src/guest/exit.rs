//! The end of the process.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::fork::is_forked;

static FAREWELL: OnceLock<fn()> = OnceLock::new();

/// Has `farewell` run at exit, after the program's own destructors, which may still call OpenCL.
pub fn at_exit(farewell: fn()) {
    FAREWELL.get_or_init(|| farewell);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    unsafe extern "C" {
        fn __cxa_atexit(run: extern "C" fn(*mut c_void), data: *mut c_void, library: *mut c_void) -> c_int;
    }
    extern "C" fn last(_: *mut c_void) {
        if let Some(farewell) = FAREWELL.get().filter(|_| !is_forked()) {
            // The exit status is the program's.
            let _ = std::panic::catch_unwind(farewell);
        }
    }
    // Other libraries' destructors may follow this one. A handler registered now, on behalf of no
    // library, runs after them all.
    extern "C" fn finish() {
        // SAFETY: the library is never unloaded, so the handler is still there when it is called.
        unsafe { __cxa_atexit(last, null_mut(), null_mut()) };
    }
    finish
};
