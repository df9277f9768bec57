//! Everything in the library that is particular to an operating system. It uses no other module of the crate.

mod address;
mod linux;
mod readers;

pub use linux::*;
