//! The worker: one process that serves one session, and the only kind of process that loads a driver.
//!
//! `shell` has the threads, sockets and clocks. It drives `engine`, `schedule` and `bulk`, which do no I/O and are
//! generic over the driver, so that the simulation can run them too. `handlers` and `objects` join them to the real one.

pub mod bulk;
mod digest;
mod emulation;
pub mod engine;
mod exchange;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod handlers;
mod includes;
mod journal;
mod objects;
mod peer_links;
mod programs;
mod quota;
mod refusals;
pub mod schedule;
mod shell;
mod snapshot;

pub use shell::{describe, run};
