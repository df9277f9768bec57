//! The tests' harness. It starts the built servers, and runs programs either as their clients or directly on the
//! driver.

// Only the demo's ray tracer is built for Windows.
#![cfg(target_os = "linux")]

mod cluster;
mod dialogue;
mod farm;
mod link;
mod namespace;
mod product;
mod relay;
mod run;
mod server;
mod unix_relay;
mod view;

pub use cluster::Cluster;
pub use dialogue::Dialogue;
pub use farm::Farm;
pub use link::{Carried, Link, Shape};
pub use namespace::Namespace;
pub use product::{built, compile, compile_scenarios, empty_driver, repository};
pub use relay::{Random, Relay};
pub use run::{Output, eventually, run, run_within};
pub use server::{Server, Transport, client, direct, foreign_client, pocl_devices, with_devices};
pub use unix_relay::UnixRelay;
pub use view::View;
