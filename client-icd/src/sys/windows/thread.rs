//! What a thread has apart from the others. On Windows, it has no signals, no cancellation and no descriptors.

use windows_sys::Win32::System::Threading::GetCurrentThreadId;

pub fn id() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { GetCurrentThreadId() as usize }
}

pub fn with_signals_blocked<T>(run: impl FnOnce() -> T) -> T {
    run()
}

pub struct Uncancellable(());

impl Uncancellable {
    pub fn begin() -> Self {
        Self(())
    }
}

/// A new thread has taken the loader's lock before it runs any code of its own.
pub fn await_loader_lock() {}

pub fn isolate_descriptors(_: bool) {}
