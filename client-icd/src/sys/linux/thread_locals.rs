//! Destroying the library's thread-locals. The linker puts this in place of glibc's `__cxa_thread_atexit_impl`.
//!
//! glibc's function takes the dynamic loader's lock. If a library's constructor called OpenCL, it would hold that
//! lock while it waited for a new thread of ours, and the two would deadlock. glibc also destroys the values before
//! the exit handlers and the program's own thread destructors run, all of which may call OpenCL.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

type Destructor = unsafe extern "C" fn(*mut c_void);

/// POSIX calls the destructors of keys in up to four rounds. A program's own run in the first, so ours wait.
const ROUNDS_TO_SKIP: u8 = 2;

/// The destructors that are to run when one thread ends.
struct Registered {
    destructors: Vec<(Destructor, *mut c_void)>,
    rounds_to_skip: u8,
}

fn key() -> Option<libc::pthread_key_t> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the library is never unloaded, so the destructor stays callable.
        (unsafe { libc::pthread_key_create(&mut key, Some(end_thread)) } == 0).then_some(key)
    })
}

/// # Safety
/// `run` may be called with `value` when this thread ends.
#[unsafe(no_mangle)]
unsafe extern "C" fn telecl_at_thread_exit(run: Destructor, value: *mut c_void, _: *mut c_void) -> c_int {
    // Without a key, the value is never destroyed.
    let Some(key) = key() else { return 0 };
    // SAFETY: the key exists, since it is never deleted.
    let mut list = unsafe { libc::pthread_getspecific(key) }.cast::<Registered>();
    if list.is_null() {
        let empty = Registered { destructors: Vec::new(), rounds_to_skip: ROUNDS_TO_SKIP };
        list = Box::into_raw(Box::new(empty));
        // SAFETY: the value is a boxed list, as `end_thread` expects.
        unsafe { libc::pthread_setspecific(key, list.cast()) };
    }
    // SAFETY: the list is this thread's own, and `end_thread` holds no reference to it while a destructor runs.
    unsafe { &mut *list }.destructors.push((run, value));
    0
}

/// # Safety
/// `value` is this thread's list, as `telecl_at_thread_exit` stored it under the key.
unsafe extern "C" fn end_thread(value: *mut c_void) {
    let (Some(key), list) = (key(), value.cast::<Registered>()) else { return };
    // The C library has cleared the key. Setting it again asks for another round, and lets destructors add to the list.
    // SAFETY: the value is still the boxed list.
    unsafe { libc::pthread_setspecific(key, value) };
    // SAFETY: the list is this thread's own, and this reference is not used once a destructor has run.
    let rounds_to_skip = unsafe { &mut (*list).rounds_to_skip };
    if *rounds_to_skip > 0 {
        *rounds_to_skip -= 1;
        return;
    }
    // SAFETY: the list is this thread's own, and the reference is not used after `pop`.
    while let Some((run, value)) = unsafe { &mut *list }.destructors.pop() {
        // SAFETY: the caller of `telecl_at_thread_exit` allowed this call at the thread's end.
        unsafe { run(value) };
    }
    // SAFETY: a null value is always allowed.
    unsafe { libc::pthread_setspecific(key, std::ptr::null()) };
    // SAFETY: the list came from `Box::into_raw`, and the key no longer points to it.
    drop(unsafe { Box::from_raw(list) });
}
