//! The front's child processes, which load the drivers: starting one, sending it orders, and killing it. This
//! module knows nothing of the table of sessions.

pub mod environment;
mod log_relay;
mod spawn;
mod worker;

pub use log_relay::relay_log;
pub use spawn::{Spawned, Spawner, reap, runtime};
pub use worker::{CLOSED, ENDED, Worker};
