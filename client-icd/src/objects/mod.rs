//! The objects behind a program's handles, with all that the client can answer about them by itself.

mod context;
mod early;
mod event;
pub mod handle;
mod job;
mod kernel;
mod memory;
mod platform;
mod program;
mod queue;
mod stream;
mod usage;

pub use context::Context;
pub use event::Event;
pub use handle::{Handle, Object};
pub use job::{Job, Traffic};
pub use kernel::{Argument, Function, Kernel, Shape};
pub use memory::{Image, Memory, MemoryKind, Pipe, Sampler};
pub use platform::{Device, Platform};
pub use program::{Built, Origin, Program};
pub use queue::Queue;

use crate::lock::Mutex;
use crate::session::callbacks::{self, Callback};

/// Callbacks that run when their owner is destroyed, the last one added first.
#[derive(Default)]
pub struct Destructors(Mutex<Vec<Callback>>);

impl Destructors {
    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn add(&self, callback: Callback) {
        self.0.lock().push(callback);
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).rev().for_each(callbacks::on_destruction);
    }
}
