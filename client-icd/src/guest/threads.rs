//! The library's own threads.

use std::ptr::null_mut;
use std::{io, thread};

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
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
        let spawned = thread::Builder::new().name(format!("telecl-{name}")).stack_size(8 << 20).spawn(run);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        spawned.map(drop)
    }
}
