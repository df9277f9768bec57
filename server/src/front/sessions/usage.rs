//! What a session has used of a device, as far as its worker's reports can be believed.

use std::time::{Duration, Instant};

use crate::admin::Totals;
use crate::control::Usage;
use crate::front::shares::Times;

/// A device's load is a moving average, in which past busy time decays by a factor of e in this time.
const DECAY_TIME: Duration = Duration::from_secs(3);

/// The memory that a session has last asked for on a device, and what it may take there before it asks again.
#[derive(Clone, Copy, Default)]
pub struct Room {
    pub needed: u64,
    pub granted: u64,
}

#[derive(Clone, Copy, Default)]
pub struct DeviceUse {
    memory: u64,
    pub room: Room,
    pub totals: Totals,
    /// The decayed seconds of busy time, and when they were computed.
    recent: Option<(f64, Instant)>,
}

impl DeviceUse {
    pub fn memory(&self) -> u64 {
        self.memory
    }

    /// The share of the last few seconds in which the session kept the device busy.
    pub fn busy_share(&self) -> f64 {
        self.recent_seconds() / DECAY_TIME.as_secs_f64()
    }

    fn recent_seconds(&self) -> f64 {
        self.recent
            .map_or(0.0, |(seconds, then)| seconds * (-then.elapsed().div_duration_f64(DECAY_TIME)).exp())
    }

    /// Records a worker's totals, and returns how much they have grown. A worker may lie, so no counter is allowed
    /// to fall, and the device time cannot exceed the session's `age`.
    pub fn update(&mut self, report: Usage, times: Times, age: Duration) -> Totals {
        let (before, Usage { memory_bytes, bytes_in, bytes_out, errors, .. }) = (self.totals, report);
        let (device_seconds, held_seconds) = (times.used.min(age).as_secs_f64(), times.held.as_secs_f64());
        self.totals = before.zip(
            Totals { device_seconds, held_seconds, bytes_in, bytes_out, errors },
            f64::max,
            u64::max,
        );
        self.memory = memory_bytes;
        let added = self.totals.since(before);
        self.recent = Some((self.recent_seconds() + added.device_seconds, Instant::now()));
        added
    }
}
