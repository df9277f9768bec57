//! `telecld`: serves this machine's OpenCL devices to TeleCL clients.

mod admin;
mod cache;
pub mod cli;
mod control;
#[allow(unsafe_code)]
mod driver;
mod front;
mod meter;
mod state;
mod sys;
mod tls;
mod worker;

#[cfg(feature = "fuzz")]
pub use {front::identity::deny_list::parse as parse_denial, worker::fuzz};
