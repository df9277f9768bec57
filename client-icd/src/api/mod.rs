//! The OpenCL calls, with checked types for arguments. Each makes the specification's checks and then sends a
//! command. It waits for a reply only if it cannot predict the driver's answer.

pub mod accelerator;
pub mod buffer;
pub mod build;
pub mod command_buffer;
pub mod context;
pub mod device;
mod enqueue;
pub mod event;
mod flags;
pub mod image;
mod info;
pub mod kernel;
pub mod launch;
pub mod map;
pub mod memory;
pub mod mutable_dispatch;
pub mod native_kernel;
pub mod pointers;
pub mod program;
mod properties;
pub mod queue;
pub mod sampler;
pub mod semaphore;
mod size;
pub mod svm;
mod transfer;
pub mod usm;

pub use enqueue::{EnqueueArgs, Enqueued};
pub use info::Info;
