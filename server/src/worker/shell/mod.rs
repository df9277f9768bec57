//! The worker's threads and all of its waiting: for the front, for the client's connections, and for the device.

mod cache_watch;
mod connections;
mod contention;
mod demand;
mod executor;
mod handover;
mod start;
mod supervisor;
mod transport;

pub use start::{describe, run};
