//! The library's own threads.

use std::ptr::null_mut;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::{io, thread};

static USES_TLS: AtomicBool = AtomicBool::new(false);

/// Has the threads that start from now on made ready for a TLS handshake.
pub fn expect_handshakes() {
    USES_TLS.store(true, SeqCst);
}

/// Starts a thread that takes none of the program's signals, and does not disturb its exit.
pub fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    if !USES_TLS.load(SeqCst) {
        return spawn_masked(name, run);
    }
    // AWS-LC aborts if a thread first draws a random number once the process is exiting, whereas a later
    // draw only blocks. So the first is made before the program can go on.
    let (drawn, has_drawn) = mpsc::channel();
    spawn_masked(name, move || {
        // The handshake reports a failure.
        let _ = drawn.send(aws_lc_rs::rand::fill(&mut [0]));
        run();
    })?;
    has_drawn.recv().map(drop).map_err(io::Error::other)
}

fn spawn_masked(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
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
