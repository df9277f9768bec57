//! The handlers of the commands that create and query the real driver's objects, one file for each topic.
//!
//! A handler believes nothing that the client has checked. `dispatch.rs` says which one each command goes to.

mod allocation;
mod compilers;
mod context;
mod device;
mod dispatch;
mod exchange;
mod image;
mod kernel;
mod mailbox;
mod memory;
mod prediction;
mod program;
mod queue;
mod recall;
mod recording;
mod search;
mod session_objects;
mod svm;
mod zeroing;

pub use allocation::release_if_due;
pub use session_objects::SessionObjects;
pub use zeroing::own_queue;
