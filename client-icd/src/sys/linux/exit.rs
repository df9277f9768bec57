//! Ending the process, and running the library's last work when it exits.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::fork::is_forked;
use super::thread::Uncancellable;

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Registers the library's one exit hook. It runs after the program's own destructors, which may still call OpenCL.
pub fn at_exit(hook: fn()) {
    HOOK.get_or_init(|| hook);
}

#[used]
#[unsafe(link_section = ".fini_array")]
static FINISH: extern "C" fn() = {
    unsafe extern "C" {
        fn __cxa_atexit(run: extern "C" fn(*mut c_void), data: *mut c_void, library: *mut c_void) -> c_int;
    }
    extern "C" fn last(_: *mut c_void) {
        if let Some(hook) = HOOK.get().filter(|_| !is_forked()) {
            let _uncancellable = Uncancellable::begin();
            // A panic must not change the program's exit status.
            let _ = std::panic::catch_unwind(hook);
        }
    }
    // Other libraries' destructors may run after this one. A handler that is registered now, and is tied to no
    // library, runs after all of them.
    extern "C" fn finish() {
        // SAFETY: the library is never unloaded, so the handler is still there when it is called.
        unsafe { __cxa_atexit(last, null_mut(), null_mut()) };
    }
    finish
};

/// Ends the process without its exit handlers, which might call OpenCL while the library is starting.
pub fn at_once(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}
