//! The objects behind a program's handles, with all that the client can answer about them by itself.

mod accesses;
mod context;
mod destructors;
mod event;
mod function;
pub mod handle;
mod holders;
mod kernel;
mod memory;
mod partition;
mod platform;
mod program;
mod proof;
mod queue;
mod sampler;
mod server;
mod site;
mod spread;
mod submission;
mod submit;

pub use context::Context;
pub use destructors::Destructors;
pub use event::Event;
pub use function::{Function, Shape};
pub use handle::{Handle, Object};
pub use holders::{Holders, Initially};
pub use kernel::{Argument, Kernel, Sizes, Variant};
pub use memory::{Image, LARGE_BYTES, Memory, MemoryKind, Pipe};
pub use partition::Partition;
pub use platform::{Device, Platform};
pub use program::{Built, Origin, Part, Program};
pub use queue::Queue;
pub use sampler::Sampler;
pub use site::{Site, on_each};
pub use submission::{Operation, Purpose, Submission};
pub use submit::{give_contents, run_internally};
