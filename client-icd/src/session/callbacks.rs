//! Running the program's callbacks, outside all of the library's locks.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;

use crate::{guest, lock};

pub type Callback = Box<dyn FnOnce() + Send>;

/// What the callbacks' thread does before each of them.
pub(super) static BEFORE_EACH: OnceLock<fn()> = OnceLock::new();

thread_local! {
    static DEFERRING: Cell<bool> = const { Cell::new(false) };
    /// The destructors' callbacks that `drop_holding_destructors` has collected, while it runs.
    static HELD: RefCell<Option<Vec<Callback>>> = const { RefCell::new(None) };
}

/// Runs a callback on the thread that is kept for them, after those given before it.
pub fn later(callback: Callback) {
    guest::CALLBACKS.run(Box::new(|| {
        BEFORE_EACH.get().inspect(|prepare| prepare());
        run(callback)
    }));
}

/// Whether the connection depends on this thread, so that it must not wait.
pub(super) fn is_deferring() -> bool {
    DEFERRING.get()
}

/// Runs a destructor's callback: within the call that released the object, as drivers do, unless
/// the last reference was one that the library held for a command.
pub fn on_destruction(callback: Callback) {
    if !DEFERRING.get() {
        return run(callback);
    }
    HELD.with_borrow_mut(|held| match held {
        Some(held) => held.push(callback),
        None => later(callback),
    });
}

/// Drops objects, and returns the destructors' callbacks that would have gone to the callbacks' thread.
pub(super) fn drop_holding_destructors<T>(objects: T) -> Vec<Callback> {
    let outer = HELD.replace(Some(Vec::new()));
    drop(objects);
    HELD.replace(outer).unwrap_or_default()
}

fn run(callback: Callback) {
    lock::assert_none_held();
    callback();
}

/// Runs library code that may drop objects while the connection depends on this thread.
pub(super) fn deferring<T>(work: impl FnOnce() -> T) -> T {
    let outer = DEFERRING.replace(true);
    let result = work();
    DEFERRING.set(outer);
    result
}
