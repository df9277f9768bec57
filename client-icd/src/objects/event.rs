//! Events.

use std::sync::{Arc, OnceLock};

use opencl_sys::*;

use super::handle::object;
use super::{Context, Handle, Queue};
use crate::session::Completion;

pub struct Event {
    handle: Handle,
    pub completion: Arc<Completion>,
    /// `None` for a user event.
    pub queue: Option<Arc<Queue>>,
    pub context: Arc<Context>,
    pub command_type: u32,
    /// For a command buffer or a native kernel: a marker ahead of its commands, whose times say when it began.
    pub start: OnceLock<Arc<Event>>,
}
object!(
    Event,
    CL_INVALID_EVENT,
    fn on_last_release(&self) {
        if self.queue.is_none() {
            self.completion.forget_watchers_if_unset();
        }
    }
);

impl Event {
    pub fn new(
        context: Arc<Context>,
        queue: Option<Arc<Queue>>,
        command_type: u32,
        completion: Arc<Completion>,
    ) -> Arc<Self> {
        Arc::new(Self {
            handle: Handle::new::<Self>(completion.id),
            completion,
            queue,
            context,
            command_type,
            start: OnceLock::new(),
        })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        match (&self.queue, &self.context.planner) {
            (Some(_), _) => self.completion.disown(),
            (None, Some(planner)) => planner.forget_user_event(&self.completion),
            (None, None) => self.completion.abandon_by_user(),
        }
    }
}
