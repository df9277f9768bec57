//! Living in another program's process: its signals, its `fork`, its exit and its standard streams.

mod exit;
mod fork;
mod streams;
mod thread_locals;
mod threads;

pub use exit::at_exit;
pub use fork::{ParentOnly, is_forked};
pub use streams::{warn, write_all};
pub use threads::{is_loader_locked, isolate_descriptors, spawn};
