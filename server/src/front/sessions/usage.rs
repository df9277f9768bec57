//! What a session has used of a device, as far as its worker's reports can be believed.

use std::time::{Duration, Instant};

use crate::control::Usage;

/// A device's load is a moving average, in which past busy time decays by a factor of e in this time.
const DECAY_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default)]
pub struct DeviceUse {
    total: Usage,
    /// The decayed seconds of busy time, and when they were computed.
    recent: Option<(f64, Instant)>,
}

impl DeviceUse {
    pub fn memory(&self) -> u64 {
        self.total.memory_bytes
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
    /// to fall, and the busy time cannot exceed the session's `age`.
    pub fn update(&mut self, report: Usage, age: Duration) -> Usage {
        let before = self.total;
        self.total = Usage {
            busy: report.busy.min(age).max(before.busy),
            bytes_in: report.bytes_in.max(before.bytes_in),
            bytes_out: report.bytes_out.max(before.bytes_out),
            errors: report.errors.max(before.errors),
            ..report
        };
        let added = Usage {
            busy: self.total.busy - before.busy,
            bytes_in: self.total.bytes_in - before.bytes_in,
            bytes_out: self.total.bytes_out - before.bytes_out,
            errors: self.total.errors - before.errors,
            ..report
        };
        self.recent = Some((self.recent_seconds() + added.busy.as_secs_f64(), Instant::now()));
        added
    }
}
