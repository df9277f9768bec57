//! `telecld`: serves this machine's OpenCL devices to TeleCL clients.

mod admin;
mod cache;
pub mod cli;
mod control;
#[allow(unsafe_code)]
mod driver;
mod front;
mod meter;
mod parked;
mod state;
mod sys;
mod tls;
mod worker;

// The parts of the worker that do no I/O, which tests/simulation runs against a fake device.
pub use worker::{bulk, engine, schedule};

#[cfg(feature = "fuzz")]
pub use {front::identity::deny_list::parse as parse_denial, worker::fuzz};
