//! Where each operating system keeps things.

mod linux;

pub use linux::*;
