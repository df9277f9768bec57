//! A driver's command queue, with what the schedule remembers of it between commands.

use std::cell::{Cell, OnceCell};

use opencl_sys::{CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE};
use telecl_proto::v1::Id;

use super::driver::DriverQueue;
use super::pace::Pace;
use super::rules::{EVENT_INTERVAL, GPU_DEPTH, QueueFacts};

/// Names one queue for the whole session. Its id does not, because the client may release an id and use it again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct QueueKey(pub(super) u64);

pub struct CommandQueue<Q> {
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
        }
    }

    pub(super) fn flush(&self) {
        // A queue that cannot be flushed fails its commands, and those failures are reported.
        let _ = self.driver.flush();
    }

    pub(super) fn facts(&self) -> QueueFacts {
        QueueFacts {
            is_in_order: self.is_in_order(),
            is_profiling: self.is_profiling(),
            has_time_limit: self.driver.has_time_limit(),
            since_event: self.since_event.get(),
            event_interval: self
                .pace
                .get()
                .map_or(EVENT_INTERVAL, |pace| pace.event_interval().min(EVENT_INTERVAL)),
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

    pub(super) fn is_in_order(&self) -> bool {
        self.flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    pub(super) fn is_profiling(&self) -> bool {
        self.flags & CL_QUEUE_PROFILING_ENABLE != 0
    }
}
