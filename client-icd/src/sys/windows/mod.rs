//! Windows.

mod access;
mod c_runtime;
pub mod exit;
pub mod files;
pub mod fork;
pub mod memory;
pub mod poller;
pub mod process;
pub mod setup;
pub mod shared_pages;
pub mod socket;
pub mod stdio;
pub mod thread;
