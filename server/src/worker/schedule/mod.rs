//! Holds each command until it is ready, gives it to the driver, and notices when it has finished.
//!
//! The driver never sees a user event, nor a command whose bytes have not arrived, because either can stall its
//! other work. Once all of a command's dependencies are with the driver, the driver keeps them in order.
//!
//! This is a state machine with no sockets, threads or clock. It reaches the device and the time through
//! [`DriverQueue`]. `rules.rs` decides what a command waits for, and `task.rs` has a command's states.

mod backlog;
mod call;
mod chunked;
mod dependencies;
mod devices;
mod driver;
mod event;
mod held;
mod mirror;
#[cfg(test)]
mod mock_driver;
mod occupancy;
mod pace;
mod part;
mod pending_notices;
mod profile;
mod queue;
mod rules;
mod scheduler;
mod session_state;
mod share;
mod submit;
mod task;
#[cfg(test)]
mod tests;
mod turn;
mod watches;
mod work;

pub use chunked::{Download, Upload};
pub use driver::{DriverEvent, DriverLaunch, DriverLocation, DriverQueue, DriverTransfer, Filling, Timed};
pub use held::{Held, Original, Rest};
pub use mirror::Mirror;
pub use occupancy::MARK_DELAY;
pub use pending_notices::{PendingNotice, Urgency, Written};
pub use queue::CommandQueue;
pub use rules::{Observer, Start};
pub use scheduler::{Preparation, Schedule};
pub use task::EnqueueArgs;
pub use watches::Watch;
pub use work::{Answer, Work};

pub use crate::control::{Access, Demand};
pub use crate::driver::{EventArgs, HostMemory};
pub use crate::meter::Meter;
