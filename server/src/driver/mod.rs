//! The server's only unsafe code: owned OpenCL objects, and the memory that the driver reads and writes.
//!
//! opencl3 finds the platforms and devices. Other calls go through a table of our own, because
//! opencl3's objects panic when a release fails and it loses the log of a failed link.

#[macro_use]
mod api;
mod context;
mod crash;
mod device;
mod event;
mod fill;
mod kernel;
mod location;
mod memory;
mod pin;
pub mod process;
mod program;
mod queue;
mod quirks;
mod slab;
mod staging;
mod transfer;
mod usm;

pub use context::{Context, Listener};
pub use crash::before_crash;
pub use device::{Device, Platform, platforms};
pub use event::{Event, Probe};
pub use kernel::{Argument, Indirect, Kernel};
pub use location::Location;
pub use memory::{Contents, ImageShape, Memory, Sampler};
pub use pin::unpin_released_contexts;
pub use program::Program;
pub use queue::{Order, Queue, Range};
pub use slab::Slab;
pub use staging::{Pool, Slot, Window};
pub use transfer::{Host, Transfer};
