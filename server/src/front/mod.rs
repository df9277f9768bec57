//! The front: the `telecld serve` process. It listens, admits clients, and passes each session's sockets to
//! that session's worker. It loads no driver.
//!
//! `docs/architecture.md` lists its modules, each of which uses only those after it.
//!
//! The front's parts share four things, and each part is given only those that it needs: the `Live` settings, the
//! `Devices`, the `Sessions` and the `Metrics`.

mod admission;
pub mod devices;
pub mod identity;
mod management;
mod metrics;
mod monitoring;
pub mod network;
mod parking;
mod peers;
pub mod process;
mod rpc;
mod serve;
mod sessions;
pub mod settings;
mod shares;
mod watchdog;
mod workers;

pub use serve::serve;
