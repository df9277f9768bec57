//! Waiting for sessions that are on their way out, before a newcomer is refused what they hold.
//!
//! A program exits without waiting for its worker, so the next job can arrive while that worker still has its
//! place and its memory. They count until the worker has really gone, and the newcomer waits for that.

use std::time::{Duration, Instant};

use telecl_proto::limits::HEARTBEAT;

use super::sessions::{Session, Sessions};
use super::site::Site;

/// The longest wait, which is for a worker that is ending: a driver can take seconds to free a GPU. A client
/// gives `Open` ten seconds.
pub const PATIENCE: Duration = Duration::from_secs(8);

/// The longest wait in a listing, which a client gives under two seconds and must not find slow.
pub const LISTING_PATIENCE: Duration = Duration::from_millis(500);

/// How long a goodbye may be on its way, as through a proxy, after the next job has reached the front.
const IN_FLIGHT: Duration = Duration::from_millis(250);

/// A session whose client has not been seen for this long has said no goodbye, and is waiting to be resumed.
const ABSENT: Duration = HEARTBEAT.saturating_mul(4);

/// How often a wait looks again without having been woken, since it also ends with time and with heartbeats.
pub const TICK: Duration = Duration::from_millis(20);

impl Session {
    /// Whether its client has just hung up or exited, or its worker is ending.
    pub fn is_leaving(&self) -> bool {
        self.process.ending_since().map_or_else(
            || self.is_orphaned() || self.hung_up.is_some_and(|then| then.elapsed() < HEARTBEAT),
            |then| then.elapsed() < PATIENCE,
        )
    }

    /// Whether it may belong to a job that had ended before a newcomer `arrived`. The worker's next heartbeat
    /// settles that, so a newcomer waits once for a session that stays, however often it is refused.
    pub fn may_be_leaving(&self, arrived: Instant) -> bool {
        self.is_leaving() || (self.last_seen < arrived + IN_FLIGHT && self.last_seen.elapsed() < ABSENT)
    }
}

impl Site {
    /// Returns once `must_wait` no longer holds, or after `patience`.
    pub async fn await_departures(
        &self,
        patience: Duration,
        mut must_wait: impl FnMut(&mut Sessions) -> bool,
    ) {
        let started = Instant::now();
        loop {
            let departure = self.departures.notified();
            if !must_wait(&mut self.sessions.lock()) || started.elapsed() > patience {
                return;
            }
            let _ = tokio::time::timeout(TICK, departure).await;
        }
    }
}
