//! Everything in this crate that is particular to an operating system. It uses no other module of the crate.

mod linux;

pub use linux::*;
