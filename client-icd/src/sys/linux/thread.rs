//! What a thread has apart from the others: its id, its signal mask, its cancellation and its table of descriptors.

use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::null_mut;

/// The kernel's id of this thread.
pub fn id() -> usize {
    rustix::thread::gettid().as_raw_nonzero().get() as usize
}

/// Runs `run` with the program's signals blocked on this thread. A thread that `run` starts inherits that mask.
pub fn with_signals_blocked<T>(run: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain integers, for which zero is valid.
    let [mut blocked, mut before]: [libc::sigset_t; 2] = unsafe { std::mem::zeroed() };
    // SAFETY: the call only writes to the set.
    unsafe { libc::sigfillset(&mut blocked) };
    // These signals go to the thread that causes them, and a program may have handlers for them.
    for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP] {
        // SAFETY: the call only changes the set.
        unsafe { libc::sigdelset(&mut blocked, signal) };
    }
    // SAFETY: both sets are valid, and the mask is restored below.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before) };
    let result = run();
    // SAFETY: `before` holds the mask that this thread had.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut()) };
    result
}

/// Keeps `pthread_cancel` from ending this thread until it is dropped. Unwinding through the library would abort the
/// process.
pub struct Uncancellable(libc::c_int);

unsafe extern "C" {
    fn pthread_setcancelstate(state: libc::c_int, before: *mut libc::c_int) -> libc::c_int;
}

impl Uncancellable {
    pub fn begin() -> Self {
        const DISABLE: libc::c_int = 1;
        let mut before = 0;
        // SAFETY: the call only writes to `before`.
        unsafe { pthread_setcancelstate(DISABLE, &mut before) };
        Self(before)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        // SAFETY: this is the state that the thread had. A deferred request waits for the program's next cancellation point.
        unsafe { pthread_setcancelstate(self.0, null_mut()) };
    }
}

/// Returns as soon as this thread has been able to take the dynamic loader's lock.
pub fn await_loader_lock() {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: the call only looks the address up, under the loader's lock, and fills in `found`.
    unsafe { libc::dladdr(await_loader_lock as *const _, found.as_mut_ptr()) };
}

/// Gives this thread, and the threads that it starts, a table of descriptors of their own. The new table holds the
/// standard streams if `keeps_streams`, and nothing else. The program then cannot close these threads' descriptors,
/// nor they the program's. Before Linux 5.9, this does nothing.
///
/// Call it first thing on a new thread, and pass no descriptor between that thread and the others: its number would
/// mean something else there.
pub fn isolate_descriptors(keeps_streams: bool) {
    let first = if keeps_streams { 3 } else { 0 };
    // SAFETY: the descriptors are closed only in the new table, and the caller will use none of them.
    if unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, libc::CLOSE_RANGE_UNSHARE) } != 0 {
        return;
    }
    // If a socket got the number of a closed standard stream, warnings would be written to it. So those numbers
    // are filled with placeholders, which last as long as the table.
    let root = || rustix::fs::open("/", rustix::fs::OFlags::PATH, rustix::fs::Mode::empty()).ok();
    std::iter::from_fn(root).take_while(|fd| fd.as_raw_fd() <= 2).for_each(|fd| _ = fd.into_raw_fd());
}
