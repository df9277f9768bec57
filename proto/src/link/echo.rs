//! Noticing that the worker no longer hears the client, though the client hears the worker.

use std::time::{Duration, Instant};

use crate::limits::HEARTBEAT;

/// What the worker's heartbeats say of one connection.
pub struct Echo {
    /// How long the worker had heard nothing, by its latest message.
    silence: Duration,
    /// Since when the client has been running without a break, and so sending its own heartbeats.
    running_since: Instant,
    checked: Instant,
}

impl Default for Echo {
    fn default() -> Self {
        Self { silence: Duration::ZERO, running_since: Instant::now(), checked: Instant::now() }
    }
}

impl Echo {
    pub fn note(&mut self, silent_millis: u64) {
        self.silence = Duration::from_millis(silent_millis);
    }

    /// Call it at least once a heartbeat. A longer gap means that the program was stopped, as in a debugger, and
    /// that explains a silence.
    pub fn is_unheard_for(&mut self, patience: Duration) -> bool {
        let now = Instant::now();
        if now - std::mem::replace(&mut self.checked, now) > HEARTBEAT * 5 / 4 {
            self.running_since = now;
        }
        self.silence > patience && now - self.running_since > patience
    }
}
