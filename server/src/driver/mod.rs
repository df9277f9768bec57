//! Owned OpenCL objects, and the memory that the driver reads and writes. All calls of the driver are made here.
//!
//! opencl3 finds the platforms and devices. Other calls go through a table of our own, because
//! opencl3's objects panic when a release fails and it loses the log of a failed link.

#[macro_use]
mod api;
mod accelerator;
mod context;
mod copy;
mod device;
mod event;
mod extensions;
mod fill;
mod host_memory;
mod kernel;
mod location;
mod memory;
mod pin;
mod pool_pins;
mod position;
mod program;
mod queue;
mod quirks;
pub mod release;
mod slab;
mod staging;
mod transfer;
mod window;

pub use accelerator::Accelerator;
pub use context::{Context, Listener};
pub use copy::copy;
pub use device::{Device, Platform, platforms};
pub use event::{Event, EventArgs, Probe};
pub use fill::fill;
pub use host_memory::HostMemory;
pub use kernel::{Argument, ExecInfo, Indirect, Kernel, NdRange};
pub use location::Location;
pub use memory::{Contents, ImageShape, Memory, Sampler};
pub use pool_pins::{note_context_released, pin_pool, unpin_released_contexts};
pub use position::{LEAST_PLACED_BYTES, Position, is_movable};
pub use program::Program;
pub use queue::Queue;
pub use slab::Slab;
pub use staging::{Pool, Slot};
pub use transfer::Transfer;
pub use window::Window;
