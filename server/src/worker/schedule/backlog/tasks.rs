//! What in-order and out-of-order queues do in different ways.

use std::task::Waker;

use telecl_proto::ClResult;

use crate::worker::schedule::driver::DriverQueue;
use crate::worker::schedule::session_state::SessionState;
use crate::worker::schedule::task::Task;

/// Whose progress must wake the executor.
#[derive(Clone, Copy)]
pub enum WakeFor {
    AwaitedTask,
    /// The worker has stopped reading commands, and any task that finishes may let it go on.
    AnyTask,
}

/// One queue's tasks. Only `all` takes longer when more commands are held.
pub trait Tasks<Q: DriverQueue> {
    /// Takes a task, and submits it if it is ready. `needs_reply` is that of its `EnqueueArgs`.
    fn add(&mut self, task: Task<Q>, needs_reply: bool, session: &mut SessionState<Q::Event>) -> ClResult;

    /// Whether a new command may have to stay behind one that the driver does not have yet.
    fn holds_any(&self) -> bool {
        true
    }

    /// Notes that the driver has been given a command that has no task, so that the queue must be flushed.
    fn note_submitted(&mut self) {}

    /// Notes that a dependency of the task at this position has moved on.
    fn wake(&mut self, _position: u64) {}

    /// Notes that a quiet task has become an awaited one.
    fn note_awaited(&mut self) {}

    /// Submits some of the tasks that have become ready, and reaps some of those that have finished.
    fn advance(&mut self, session: &mut SessionState<Q::Event>);

    /// Tells the client of commands that the device has started.
    fn note_started(&mut self, session: &mut SessionState<Q::Event>);

    /// Has the driver wake `waker` when such a task can go on.
    fn request_callbacks(&mut self, waker: &Waker, wake_for: WakeFor);

    /// All of its tasks, in any order.
    fn all(&self) -> Box<dyn Iterator<Item = &Task<Q>> + '_>;

    fn is_empty(&self) -> bool;

    /// Whether the driver has a part of any task.
    fn is_running(&self) -> bool;

    /// Whether the device or the lanes can move a task on, without a dependency waking it.
    fn needs_polling(&self) -> bool;
}
