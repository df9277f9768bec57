//! The library's own threads.

use std::cell::Cell;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::null_mut;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

thread_local! {
    /// Whether the library is somewhere on this thread's stack.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs library code, which is told whether the program has called it directly, and not from a callback.
pub fn as_outermost<T>(run: impl FnOnce(bool) -> T) -> T {
    let was_inside = IS_INSIDE.replace(true);
    let result = run(!was_inside);
    IS_INSIDE.set(was_inside);
    result
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // SAFETY: the sets are initialised before use, and this thread's mask is put back as it was.
    unsafe {
        let (mut all, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        // These belong to the thread that causes them, and a program may handle them.
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
            libc::sigdelset(&mut all, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        // A callback may need as much stack as on a thread that C would have made.
        let spawned = thread::Builder::new()
            .name(format!("telecl-{name}"))
            .stack_size(8 << 20)
            .spawn(|| as_outermost(|_| run()));
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        spawned
    }
}

/// Whether another thread would have to wait to load a library, as it does while a constructor runs.
pub fn is_loader_locked() -> bool {
    let (done, is_done) = mpsc::channel();
    let probe = move || {
        let mut found = std::mem::MaybeUninit::uninit();
        // SAFETY: the call only looks the address up, under the loader's lock, and fills in `found`.
        let _ = done.send(unsafe { libc::dladdr(is_loader_locked as *const _, found.as_mut_ptr()) });
    };
    spawn("probe", probe).is_ok() && is_done.recv_timeout(Duration::from_millis(100)).is_err()
}

/// Gives this thread, and those that it starts, a table of descriptors of their own, which is empty but perhaps
/// for the standard streams. The program then cannot close theirs, nor they the program's. It takes Linux 5.9.
pub fn isolate_descriptors(keeps_streams: bool) {
    let first = if keeps_streams { 3 } else { 0 };
    // SAFETY: the descriptors are closed only in the new table, and the caller uses none of the old one's.
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        return;
    }
    // No socket may take the place of a closed stream, to which messages would then go. These last as long as the table.
    let root = || rustix::fs::open("/", rustix::fs::OFlags::PATH, rustix::fs::Mode::empty()).ok();
    std::iter::from_fn(root).take_while(|fd| fd.as_raw_fd() <= 2).for_each(|fd| _ = fd.into_raw_fd());
}
