//! One of the driver's commands, as a part of one of the client's.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::driver::{DriverQueue, DriverTransfer};

/// The parts of one command that are with the driver, oldest first.
pub type Parts<Q> = VecDeque<Part<Q>>;

pub struct Part<Q: DriverQueue> {
    pub event: Rc<Q::Event>,
    pub transfer: Option<Q::Transfer>,
    /// For a read, where this part's bytes lie in the whole.
    pub bytes: Range<usize>,
    /// Whether the driver has been asked to call back when it finishes.
    pub has_callback: bool,
}

impl<Q: DriverQueue> Part<Q> {
    pub fn of_event(event: impl Into<Rc<Q::Event>>) -> Self {
        Self { event: event.into(), transfer: None, bytes: 0..0, has_callback: false }
    }

    pub fn of_write(transfer: Q::Transfer) -> Self {
        Self::of_read(transfer, 0..0)
    }

    pub fn of_read(transfer: Q::Transfer, bytes: Range<usize>) -> Self {
        Self { event: transfer.event().clone(), transfer: Some(transfer), bytes, has_callback: false }
    }
}
