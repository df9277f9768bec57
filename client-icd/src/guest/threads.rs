//! The library's own threads.

use std::cell::Cell;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use crate::sys;

thread_local! {
    /// Whether the library is somewhere on this thread's stack.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs library code. `run` gets `true` if the program has called the library directly, and not from a callback.
pub fn as_outermost<T>(run: impl FnOnce(bool) -> T) -> T {
    let was_inside = IS_INSIDE.replace(true);
    let result = run(!was_inside);
    IS_INSIDE.set(was_inside);
    result
}

/// Runs library code on a stack of its own, for work that needs more than a program's thread may have left.
pub fn on_large_stack<T>(run: impl FnOnce() -> T) -> T {
    stacker::grow(1 << 20, run)
}

/// Whether this thread has too little stack left for a call. A coroutine's stack is unknown, and reads as none left.
pub fn lacks_stack() -> bool {
    stacker::remaining_stack().is_some_and(|left| (1..64 << 10).contains(&left))
}

/// Starts a thread that receives none of the program's signals.
pub fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // A program's callback may need as much stack as a thread made by C would have.
    let builder = thread::Builder::new().name(format!("telecl-{name}")).stack_size(8 << 20);
    sys::thread::with_signals_blocked(|| builder.spawn(|| as_outermost(|_| run())))
}

/// Whether another thread would have to wait to load a library, as it does while a library's constructor runs.
pub fn is_loader_locked() -> bool {
    let (done, is_done) = mpsc::channel();
    let probe = move || {
        sys::thread::await_loader_lock();
        let _ = done.send(());
    };
    spawn("probe", probe).is_ok() && is_done.recv_timeout(Duration::from_millis(100)).is_err()
}

/// Wakes each thread if it is parked, and waits for its end.
pub fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    for thread in threads {
        thread.thread().unpark();
        // A panic there has been reported already.
        let _ = thread.join();
    }
}
