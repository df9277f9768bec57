//! Living in another program's process: its signals, its `fork`, its exit and its standard streams.

mod exit;
mod fork;
mod serial;
mod streams;
mod thread_locals;
mod threads;

pub use exit::at_exit;
pub use fork::{ParentOnly, has_sessions, is_forked};
pub use serial::{CALLBACKS, OUTPUT};
pub use streams::{print, warn, write_all};
pub use threads::{as_outermost, is_loader_locked, isolate_descriptors, spawn};

/// Each session has one. While none exists, the library has no thread and no descriptor, leases aside.
pub struct Presence(());

impl Presence {
    pub fn begin() -> Self {
        fork::count_session(1);
        Self(())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        fork::count_session(-1);
        CALLBACKS.dismiss();
        OUTPUT.dismiss();
    }
}
