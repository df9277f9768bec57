//! How the library behaves inside another program's process: its threads, and its use of the standard streams.

mod presence;
mod serial;
mod streams;
mod threads;

pub use presence::Presence;
pub use serial::{CALLBACKS, COURIER, OUTPUT};
pub use streams::{print, warn};
pub use threads::{
    as_outermost, caller, in_parallel, is_loader_locked, join, lacks_stack, on_large_stack, spawn,
};
