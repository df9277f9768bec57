//! The front: the `telecld serve` process. It listens, admits clients, and passes each session's sockets to
//! that session's worker. It loads no driver.
//!
//! Each module uses only those after it: `serve`, `management`, `monitoring`, `rpc`, `network`, `watchdog`,
//! `admission`, `workers`, `sessions`, `process`, `metrics`, `devices`, `settings`, `identity`.
//!
//! The front's parts share four things, and each part is given only those that it needs: the `Quotas`, the
//! `Devices`, the `Sessions` and the `Metrics`.

mod admission;
pub mod devices;
pub mod identity;
mod management;
mod metrics;
mod monitoring;
pub mod network;
mod parking;
pub mod process;
mod rpc;
mod serve;
mod sessions;
pub mod settings;
mod watchdog;
mod workers;

pub use serve::serve;
