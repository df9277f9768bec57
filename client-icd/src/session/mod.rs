//! One process's session with one server.
//!
//! The `machine` decides all that the program sees, and does no I/O. The `shell` puts it under a lock and carries out
//! what it asks for, over the connections of the `attachment`. Three kinds of thread drive the shell: the program's own
//! while they wait, the session's `background` thread otherwise, and one for each of the `lanes`.

mod attachment;
mod background;
mod blockers;
pub mod callbacks;
mod checkpoint;
pub mod chunks;
mod completion;
mod compression;
mod connect;
mod failover;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod guard;
mod interface;
mod keeper;
mod lanes;
mod last_release;
pub mod machine;
mod moves;
mod native_kernels;
mod parking;
mod pending;
mod prediction;
mod proxy;
mod restorer;
mod search;
mod shell;
mod snapshots;
mod waiters;
mod windows;

pub use attachment::LINK;
pub use blockers::Blockers;
pub use completion::{Completion, when_all_finished};
pub use guard::{SessionGuard, end_all};
pub use interface::{Accepted, Session, WaitsFor};
pub use last_release::{Leaver, await_all_ended};
pub use machine::{Direction, LOST, Payload};
pub use native_kernels::NativeKernel;
pub use pending::OnFinish;
pub use prediction::Prediction;
pub use proxy::Proxy;
pub use shell::Listener;
