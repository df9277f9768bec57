//! A driver's command queue, with what the schedule remembers of it between commands.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use opencl_sys::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE};
use telecl_proto::v1::Id;

use super::driver::DriverQueue;
use super::occupancy::Occupancy;
use super::pace::Pace;
use super::rules::{EVENT_INTERVAL, GPU_DEPTH, QueueFacts};

/// Names one queue for the whole session. Its id does not, because the client may release an id and use it again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueueKey(pub(super) u64);

pub struct CommandQueue<Q: DriverQueue> {
    pub id: Id,
    pub driver: Q,
    pub(super) key: QueueKey,
    /// Its `CL_QUEUE_PROPERTIES`.
    pub(super) flags: u64,
    pub(super) is_gpu: bool,
    /// How many commands the driver has been given since the last one that had an event.
    pub(super) since_event: Cell<usize>,
    /// How many commands before those the driver has, as far as they are not known to have finished.
    pub(super) in_driver: Cell<usize>,
    /// In an in-order queue, the `CL_PROFILING_COMMAND_QUEUED` that was last reported.
    pub(super) last_queued: Cell<u64>,
    /// The latest `CL_PROFILING_COMMAND_END` that has been reported.
    pub(super) last_end: Cell<u64>,
    /// Without one, the driver gets commands as soon as they are ready.
    pub(super) pace: OnceCell<Pace>,
    /// The worker's own queues have none. Their commands are neither counted nor held.
    pub(super) occupancy: OnceCell<Occupancy<Q::Event>>,
}

impl<Q: DriverQueue> CommandQueue<Q> {
    pub(super) fn new(id: Id, key: QueueKey, driver: Q, flags: u64) -> Self {
        let is_gpu = driver.is_gpu();
        Self {
            id,
            driver,
            key,
            flags,
            is_gpu,
            since_event: 0.into(),
            in_driver: 0.into(),
            last_queued: 0.into(),
            last_end: 0.into(),
            pace: OnceCell::new(),
            occupancy: OnceCell::new(),
        }
    }

    pub(super) fn flush(&self) {
        // A queue that cannot be flushed fails its commands, and those failures are reported.
        let _ = self.driver.flush();
    }

    pub(super) fn facts(&self) -> QueueFacts {
        let paced = self.pace.get().map_or(EVENT_INTERVAL, Pace::event_interval);
        let shared = self.occupancy.get().and_then(Occupancy::event_interval).unwrap_or(EVENT_INTERVAL);
        QueueFacts {
            is_in_order: self.is_in_order(),
            is_profiling: self.is_profiling(),
            has_time_limit: self.driver.has_time_limit(),
            since_event: self.since_event.get(),
            event_interval: paced.min(shared).min(EVENT_INTERVAL),
        }
    }

    /// Whether the driver has been given commands whose end no event will show.
    pub(super) fn has_forgotten_commands(&self) -> bool {
        self.since_event.get() > 0
    }

    /// Whether further commands are held until the driver has finished some.
    pub(super) fn is_deep(&self) -> bool {
        let in_driver = self.in_driver.get();
        self.pace.get().map_or(self.is_gpu && in_driver >= GPU_DEPTH, |pace| pace.is_deep(in_driver))
    }

    /// Whether the session's share of the device lets the driver have more work of this queue now.
    pub(super) fn has_access(&self, needs_verdict: bool) -> bool {
        self.occupancy.get().is_none_or(|occupancy| occupancy.admits(needs_verdict))
    }

    /// Whether other sessions use its device, so that its work may be held for them.
    pub fn is_contended(&self) -> bool {
        self.occupancy.get().is_some_and(Occupancy::is_contended)
    }

    /// Notes a command that the driver has been given, with its event if it has one.
    pub(super) fn note_submitted(&self, is_work: bool, event: Option<&Rc<Q::Event>>) {
        let Some(occupancy) = self.occupancy.get() else { return };
        if is_work {
            occupancy.note_work(&self.driver);
        }
        event.inspect(|event| occupancy.note_event(event, self.is_in_order()));
    }

    pub fn is_in_order(&self) -> bool {
        self.flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    pub(super) fn is_profiling(&self) -> bool {
        self.flags & CL_QUEUE_PROFILING_ENABLE != 0
    }
}
