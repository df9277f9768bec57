//! Living in another program's process: its signals, its `fork`, its exit and its standard streams.

mod exit;
mod fork;
mod streams;
mod threads;

pub use exit::at_exit;
pub use fork::{ParentOnly, is_forked};
pub use streams::{warn, write_all};
pub use threads::spawn;
