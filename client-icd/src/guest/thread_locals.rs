//! Destroying the library's thread-locals. The linker puts this in place of glibc's `__cxa_thread_atexit_impl`.
//!
//! glibc's own takes the dynamic loader's lock, so a new thread of ours would stop until a constructor that is
//! waiting for it had returned. It also destroys the values before the exit handlers and the program's own
//! thread destructors run, all of which may call OpenCL.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

type Destructor = unsafe extern "C" fn(*mut c_void);

/// POSIX calls the destructors of keys in up to four rounds. Programs' own run in the first.
const ROUNDS_TO_SKIP: u8 = 2;

/// What is to run when one thread ends.
struct Registered {
    destructors: Vec<(Destructor, *mut c_void)>,
    rounds_to_skip: u8,
}

fn key() -> Option<libc::pthread_key_t> {
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    *KEY.get_or_init(|| {
        let mut key = 0;
        // SAFETY: the library is never unloaded, so the destructor stays.
        (unsafe { libc::pthread_key_create(&mut key, Some(end_thread)) } == 0).then_some(key)
    })
}

/// # Safety
/// `run` may be called with `value` when this thread ends.
#[unsafe(no_mangle)]
unsafe extern "C" fn telecl_at_thread_exit(run: Destructor, value: *mut c_void, _: *mut c_void) -> c_int {
    // Without a key, the value is never destroyed.
    let Some(key) = key() else { return 0 };
    // SAFETY: the key's value is null or this thread's own list, to which no reference is held meanwhile.
    unsafe {
        let mut list = libc::pthread_getspecific(key).cast::<Registered>();
        if list.is_null() {
            let empty = Registered { destructors: Vec::new(), rounds_to_skip: ROUNDS_TO_SKIP };
            list = Box::into_raw(Box::new(empty));
            libc::pthread_setspecific(key, list.cast());
        }
        (*list).destructors.push((run, value));
    }
    0
}

unsafe extern "C" fn end_thread(value: *mut c_void) {
    let (Some(key), list) = (key(), value.cast::<Registered>()) else { return };
    // SAFETY: `list` is this thread's own, and no reference to it is held while a destructor may add to it.
    unsafe {
        libc::pthread_setspecific(key, value);
        if (*list).rounds_to_skip > 0 {
            (*list).rounds_to_skip -= 1;
            return;
        }
        while let Some((run, value)) = (*list).destructors.pop() {
            run(value);
        }
        libc::pthread_setspecific(key, std::ptr::null());
        drop(Box::from_raw(list));
    }
}
