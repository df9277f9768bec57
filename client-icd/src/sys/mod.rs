//! Everything in the library that is particular to an operating system. It uses no other module of the crate.

mod address;
#[cfg(target_os = "linux")]
mod linux;
mod readers;
mod sessions;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub use linux::*;
pub use sessions::{count_session, has_sessions};
#[cfg(windows)]
pub use windows::*;
