//! What a snapshot asks of a task: whether it has come to rest, and what another worker must run in its place.

use opencl_sys::CL_COMPLETE;
use telecl_proto::v1::Enqueue;

use super::{CommandQueue, DriverQueue, Kept, Observer, State, Task, Urgency, Work};
use crate::worker::schedule::held::Rest;

impl<Q: DriverQueue> Task<Q> {
    /// Whether it is a marker of the worker's own that has not begun, which another worker would not need.
    pub fn is_own_held_marker(&self) -> bool {
        self.observer == Observer::Worker
            && self.state == State::Blocked
            && matches!(self.work, Work::Marker(_))
    }

    /// The command that would take its place on another worker, unless it can still move on here.
    pub fn at_rest(&self, queue: &CommandQueue<Q>, rest: Rest) -> Option<(&Kept<Q::Event>, Enqueue)> {
        let is_waiting = match rest {
            Rest::Gated => self.state == State::Blocked,
            Rest::WithoutClient => self.is_held(),
        };
        let kept = self.kept.as_deref().filter(|_| (is_waiting || self.is_doomed()) && !self.is_running())?;
        let quiet = self.event.urgency.get() == Urgency::Quiet;
        let held_nanos = self.profile.held_for(queue).as_nanos() as u64;
        Some((kept, Enqueue { quiet, held_nanos, ..kept.original.command.clone() }))
    }

    /// Whether it has been given up because a command that it waits for has failed. It finishes only after that one.
    pub fn is_doomed(&self) -> bool {
        self.event.has_failed_wait.get() && self.done.status < 0
    }

    /// Whether it has begun, and the driver has nothing of it left to do.
    pub fn has_stalled(&self) -> bool {
        self.state != State::Blocked
            && !self.is_doomed()
            && self.parts.iter().all(|part| part.status() <= CL_COMPLETE)
    }
}
