//! What the executor knows of the session, for the supervisor to report.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

use crate::control::Status;
use crate::meter::Meter;

#[derive(Default)]
pub struct Holdings {
    /// The meters of the devices that the session has made contexts on, the latest first.
    pub(super) meters: Mutex<Vec<Arc<Meter>>>,
    pub(super) checkpoints: AtomicU64,
    /// Whether commands have come since the last `take_activity`, and whether the session has nothing to do.
    has_had_commands: AtomicBool,
    is_at_rest: AtomicBool,
}

impl Holdings {
    /// See `Usage::busy`.
    pub fn busy(&self, device: usize) -> Duration {
        let meters = self.meters.lock();
        meters.iter().find(|meter| meter.device == device).map_or(Duration::ZERO, |meter| meter.read().busy)
    }

    pub fn note_activity(&self, has_commands: bool, is_working: bool) {
        if has_commands {
            self.has_had_commands.store(true, Relaxed);
        }
        self.is_at_rest.store(!is_working, Relaxed);
    }

    /// Whether the session has been in use since this was last asked.
    pub fn take_activity(&self) -> bool {
        self.has_had_commands.swap(false, Relaxed) || !self.is_at_rest.load(Relaxed)
    }

    pub fn status(&self, is_connected: bool) -> Status {
        Status {
            devices: self.meters.lock().iter().map(|meter| meter.read()).collect(),
            is_connected,
            checkpoints: self.checkpoints.load(Relaxed),
            ..Status::default()
        }
    }
}
