//! The session's standing on one device: what the front allows, and what the session's queues there need.

use std::cell::Cell;
use std::time::Duration;

use crate::control::{Access, Demand};

/// See `Demand::RunningLong`.
const LONG: Duration = Duration::from_millis(100);
/// After this long in one command, the session's other queues go on without a turn.
const STUCK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Share {
    access: Cell<Access>,
    /// Whether the latest pass has held work back.
    is_wanted: Cell<bool>,
    /// If the driver has work, the longest that any queue has gone without finishing some.
    running_for: Cell<Option<Duration>>,
}

impl Share {
    pub fn access(&self) -> Access {
        self.access.get()
    }

    pub fn set_access(&self, access: Access) {
        self.access.set(access);
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted.get()
    }

    pub fn note_wanted(&self) {
        self.is_wanted.set(true);
    }

    pub fn forget_wanted(&self) {
        self.is_wanted.set(false);
    }

    pub fn note_running(&self, without_progress: Duration) {
        self.running_for.update(|longest| longest.max(Some(without_progress)));
    }

    pub fn forget_running(&self) {
        self.running_for.set(None);
    }

    pub fn is_stuck(&self) -> bool {
        self.running_for.get() > Some(STUCK)
    }

    pub fn demand(&self) -> Demand {
        match self.running_for.get() {
            Some(time) if time > LONG => Demand::RunningLong,
            Some(_) => Demand::Running,
            None if !self.is_wanted() => Demand::Idle,
            None if self.access() == Access::Closed => Demand::Waiting,
            // The next pass gives the driver the work that was held.
            None => Demand::Running,
        }
    }
}
