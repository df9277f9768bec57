//! Delays the end of the process when a kernel or a driver crashes or exits, so that another thread can do a last job.

use std::ffi::c_int;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use telecl_proto::link::Waker;

const FATAL_SIGNALS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGABRT];

struct Watcher {
    crashed: Waker,
    done: Waker,
    patience: Duration,
    /// A child that a compiler forks shares the wakers until it has started its program, and must not use them.
    pid: u32,
}

static WATCHER: OnceLock<Watcher> = OnceLock::new();

/// Has a fatal signal, or a call of C's `exit`, wait up to `patience` for `job`. Call it once, before any
/// driver is loaded, so that a driver's own handlers come first.
pub fn before_crash(job: fn(), patience: Duration) -> io::Result<()> {
    let watcher = Watcher { crashed: Waker::new()?, done: Waker::new()?, patience, pid: std::process::id() };
    let watcher = WATCHER.get_or_init(|| watcher);
    std::thread::Builder::new().name("crash".into()).spawn(move || {
        await_wake_up(&watcher.crashed, None);
        job();
        watcher.done.wake();
    })?;
    // SAFETY: zeros are a valid action.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    action.sa_sigaction = on_signal as extern "C" fn(c_int) as usize;
    action.sa_flags = libc::SA_ONSTACK;
    for signal in FATAL_SIGNALS {
        // SAFETY: `on_signal` makes only system calls that a signal handler may make.
        unsafe { libc::sigaction(signal, &action, std::ptr::null_mut()) };
    }
    // SAFETY: `await_job` is a function of the program, which stays loaded until the exit.
    unsafe { libc::atexit(await_job) };
    Ok(())
}

/// Unlike `Waker::wait`, it outlasts signals and leaves the waker set, for other threads that crash too.
fn await_wake_up(waker: &Waker, patience: Option<Duration>) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
    let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(waker, PollFlags::IN)], patience.as_ref()));
}

extern "C" fn await_job() {
    if let Some(watcher) = WATCHER.get().filter(|watcher| watcher.pid == std::process::id()) {
        watcher.crashed.wake();
        await_wake_up(&watcher.done, Some(watcher.patience));
    }
}

extern "C" fn on_signal(signal: c_int) {
    await_job();
    // SAFETY: a handler may restore a signal's default action.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    // SAFETY: a handler may raise a signal. This one ends the process as soon as the handler returns.
    unsafe { libc::raise(signal) };
}
