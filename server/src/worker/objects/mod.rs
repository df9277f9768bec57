//! The session's objects in the real driver, and the ids by which the client names them.

pub mod describe;
mod queue;
mod registry;

pub use queue::{HostQueue, NativeLaunch, NativeQueue, NativeSchedule};
pub use registry::{Object, RecalledChunk, Registry};
