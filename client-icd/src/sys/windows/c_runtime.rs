//! The C runtimes that a program may use. Each has its own `stdout` and exit handlers, and the library's may not be the
//! program's.

use std::ffi::{c_int, c_uint, c_void};

use libloading::os::windows::Library;

const UNIVERSAL: &str = "ucrtbase.dll";
const OLD: &str = "msvcrt.dll";

/// A function of a runtime, if the process has loaded that.
///
/// # Safety
/// `F` is the function's type.
unsafe fn function<F: Copy>(runtime: &str, name: &[u8]) -> Option<F> {
    let library = Library::open_already_loaded(runtime).ok()?;
    library.pin().ok()?;
    // SAFETY: the caller vouches for the type, and the runtime now stays loaded.
    unsafe { library.get::<F>(name) }.ok().map(|found| *found)
}

/// Has each runtime call `handler` as it exits. The handler must stay loaded.
pub fn at_exit(handler: extern "C" fn() -> c_int) {
    type Register = extern "C" fn(extern "C" fn() -> c_int) -> usize;
    for (runtime, name) in [(UNIVERSAL, &b"_crt_atexit"[..]), (OLD, b"_onexit")] {
        // SAFETY: both take a function without arguments, and ignore its result. Their own results fit a register.
        unsafe { function::<Register>(runtime, name) }.map(|register| register(handler));
    }
}

pub fn flush_stdout() {
    /// The old runtime gives an array of streams, each of this size.
    const STREAM_BYTES: usize = 48;
    // SAFETY: this is the function's type.
    let universal =
        unsafe { function::<extern "C" fn(c_uint) -> *mut c_void>(UNIVERSAL, b"__acrt_iob_func") };
    // SAFETY: this is the function's type.
    let old = unsafe { function::<extern "C" fn() -> *mut c_void>(OLD, b"__iob_func") };
    let streams = [universal.map(|nth| nth(1)), old.map(|all| all().wrapping_byte_add(STREAM_BYTES))];
    for (runtime, stream) in [UNIVERSAL, OLD].into_iter().zip(streams) {
        // SAFETY: this is the function's type, and it gets only its own runtime's stream.
        let flush = unsafe { function::<extern "C" fn(*mut c_void) -> c_int>(runtime, b"fflush") };
        flush.zip(stream).map(|(flush, stream)| flush(stream));
    }
}
