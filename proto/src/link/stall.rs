//! Noticing that a connection has stalled in either direction. No I/O and no clock.
//!
//! Only the client decides this, since only it knows whether its own program was stopped. It sees a silent worker
//! by itself. That the worker no longer hears the client is known from the worker's heartbeats, which say so.

use std::time::{Duration, Instant};

use crate::limits::HEARTBEAT;

/// What the client knows of one connection's health.
pub struct StallDetector {
    last_heard: Instant,
    /// How long the worker had heard nothing, by its latest heartbeat.
    peer_silence: Duration,
    /// Since when the client has been running without a break, and so sending its own heartbeats.
    running_since: Instant,
    checked: Instant,
}

impl StallDetector {
    pub fn new(now: Instant) -> Self {
        Self { last_heard: now, peer_silence: Duration::ZERO, running_since: now, checked: now }
    }

    /// Notes that bytes have arrived, whether or not they complete a message.
    pub fn note_heard(&mut self, now: Instant) {
        self.last_heard = now;
    }

    /// Notes the `silent_millis` of a heartbeat.
    pub fn note_peer_silence(&mut self, millis: u64) {
        self.peer_silence = Duration::from_millis(millis);
    }

    /// How long nothing has arrived.
    pub fn silence(&self, now: Instant) -> Duration {
        now - self.last_heard
    }

    /// Whether the worker has not heard this side for longer than `patience`. Call it at least once a heartbeat.
    /// A longer gap means that the program was stopped, as in a debugger, and that explains the worker's silence.
    pub fn is_unheard(&mut self, patience: Duration, now: Instant) -> bool {
        if now - std::mem::replace(&mut self.checked, now) > HEARTBEAT * 5 / 4 {
            self.running_since = now;
        }
        self.peer_silence > patience && now - self.running_since > patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopped_program_does_not_blame_the_connection() {
        let (start, patience) = (Instant::now(), 4 * HEARTBEAT);
        let mut detector = StallDetector::new(start);
        detector.note_peer_silence(60_000);
        let verdicts: Vec<_> =
            (60..66).map(|beat| detector.is_unheard(patience, start + beat * HEARTBEAT)).collect();
        assert_eq!(verdicts, [false, false, false, false, false, true]);
    }
}
