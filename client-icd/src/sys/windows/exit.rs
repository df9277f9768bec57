//! Ending the process, and running the library's last work when it exits.

use std::ffi::c_int;
use std::sync::{Once, OnceLock};

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

use super::c_runtime;
use super::fork::is_forked;

static HOOK: OnceLock<fn()> = OnceLock::new();

/// Registers the library's one exit hook. Windows ends all other threads before it tells a library of the exit, so the
/// hook is one of the program's own exit handlers. Those that were registered before it run after it.
pub fn at_exit(hook: fn()) {
    extern "C" fn last() -> c_int {
        static RUN: Once = Once::new();
        if let Some(hook) = HOOK.get().filter(|_| !is_forked()) {
            // A panic must not change the program's exit status.
            RUN.call_once(|| _ = std::panic::catch_unwind(hook));
        }
        0
    }
    // A loader unloads a driver that has no platforms.
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags, the name is only an address within the library.
    let is_pinned =
        unsafe { GetModuleHandleExW(flags, (&raw const HOOK).cast(), &mut std::ptr::null_mut()) } != 0;
    if is_pinned && HOOK.set(hook).is_ok() {
        c_runtime::at_exit(last);
    }
}

/// Ends the process without its exit handlers, which might call OpenCL while the library is starting.
pub fn at_once(status: u8) -> ! {
    // SAFETY: the call has no preconditions.
    let own = unsafe { GetCurrentProcess() };
    // SAFETY: the handle is always valid.
    unsafe { TerminateProcess(own, status.into()) };
    std::process::abort()
}
