//! The library's own threads.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::Duration;
use std::{io, thread};

use crate::sys;

thread_local! {
    /// Whether the library is somewhere on this thread's stack.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    static CALLER: Cell<u64> = const { Cell::new(0) };
}

/// A number for the program's thread that has made the current call, which no other has.
pub fn caller() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    if CALLER.get() == 0 {
        CALLER.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    CALLER.get()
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
    sys::thread::with_signals_blocked(|| builder(name).spawn(|| as_outermost(|_| run())))
}

fn builder(name: &str) -> thread::Builder {
    // A program's callback may need as much stack as a thread made by C would have.
    thread::Builder::new().name(format!("telecl-{name}")).stack_size(8 << 20)
}

/// Runs `work` for all items at once, as a part of the current call. A single item needs no thread.
pub fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    if items.len() < 2 {
        return items.iter().map(work).collect();
    }
    let (caller, work) = (caller(), &work);
    thread::scope(|scope| {
        let start = |item| {
            let help = move || {
                CALLER.set(caller);
                as_outermost(|_| work(item))
            };
            (item, sys::thread::with_signals_blocked(|| builder("helper").spawn_scoped(scope, help)))
        };
        let helpers: Vec<_> = items.iter().map(start).collect();
        let finish = |(item, helper): (_, io::Result<thread::ScopedJoinHandle<R>>)| match helper {
            Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(item),
        };
        helpers.into_iter().map(finish).collect()
    })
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
