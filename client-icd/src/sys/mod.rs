//! Everything in the library that is particular to an operating system. It uses no other module of the crate.

mod address;
#[cfg(target_os = "linux")]
mod linux;
mod readers;
#[cfg(windows)]
mod windows;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(windows)]
pub use windows::*;
