//! Running the program's callbacks, outside all of the library's locks.

use std::cell::Cell;
use std::sync::{OnceLock, mpsc};

use crate::guest;

pub type Callback = Box<dyn FnOnce() + Send>;

thread_local! {
    static DEFERRING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a callback on the thread that is kept for them, after those given before it.
pub fn later(callback: Callback) {
    static QUEUE: OnceLock<mpsc::Sender<Callback>> = OnceLock::new();
    let queue = QUEUE.get_or_init(|| {
        let (queue, callbacks) = mpsc::channel::<Callback>();
        if let Err(error) =
            guest::spawn("callback", move || callbacks.into_iter().for_each(|callback| callback()))
        {
            guest::warn(format_args!("no callback can run, for want of a thread: {error}"));
        }
        queue
    });
    // The failure was reported above.
    let _ = queue.send(callback);
}

/// Runs a destructor's callback: within the call that released the object, as drivers do, unless
/// the library itself let go last.
pub fn on_destruction(callback: Callback) {
    if DEFERRING.get() { later(callback) } else { callback() }
}

/// Runs library code that may drop objects while the connection depends on this thread.
pub(super) fn deferring<T>(run: impl FnOnce() -> T) -> T {
    let outer = DEFERRING.replace(true);
    let result = run();
    DEFERRING.set(outer);
    result
}
