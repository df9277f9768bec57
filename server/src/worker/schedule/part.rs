//! One of the driver's commands, as a part of one of the client's.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use opencl_sys::CL_COMPLETE;

use super::driver::{DriverEvent, DriverQueue, DriverTransfer};

/// The parts of one command that are with the driver, oldest first.
pub type Parts<Q> = VecDeque<Part<Q>>;

pub struct Part<Q: DriverQueue> {
    pub event: Rc<Q::Event>,
    pub transfer: Option<Q::Transfer>,
    /// For a read, where this part's bytes lie in the whole.
    pub bytes: Range<usize>,
    /// Whether the driver has been asked to call back when it finishes.
    pub has_callback: bool,
    /// Whether a fence behind it has completed, so that it has too, whatever its event says.
    pub is_overtaken: bool,
}

impl<Q: DriverQueue> Part<Q> {
    pub fn of_event(event: impl Into<Rc<Q::Event>>) -> Self {
        Self { event: event.into(), transfer: None, bytes: 0..0, has_callback: false, is_overtaken: false }
    }

    pub fn of_write(transfer: Q::Transfer) -> Self {
        Self::of_read(transfer, 0..0)
    }

    pub fn of_read(transfer: Q::Transfer, bytes: Range<usize>) -> Self {
        let part = Self::of_event(transfer.event().clone());
        Self { transfer: Some(transfer), bytes, ..part }
    }

    pub fn status(&self) -> i32 {
        let status = self.event.status();
        if self.is_overtaken { status.min(CL_COMPLETE) } else { status }
    }
}
