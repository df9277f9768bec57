//! The device's copies to and from the memory of an exchange, a piece at a time.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

use opencl_sys::CL_COMPLETE;
use telecl_proto::extent::{Extent, Piece};
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, check};

use crate::driver::{Event, EventArgs, HostMemory, Location, Slot, Transfer};
use crate::worker::objects::HostQueue;
use crate::worker::schedule::DriverQueue;

/// How many copies of one kind the driver is given for a link, so that they overlap the wire.
const AHEAD: usize = 8;

const AT_ONCE: EventArgs<Event> = EventArgs { wait_list: &[], with_event: true };

pub struct Memory {
    pub queue: Rc<HostQueue>,
    pub location: Location,
}

impl Memory {
    pub(super) fn piece_at(&self, offset: usize) -> Option<Piece> {
        self.location.extent().piece_at(offset)
    }
}

struct Copy<T> {
    proxy: Id,
    transfer: Transfer,
    has_callback: bool,
    note: T,
    /// The driver does not keep SVM alive for its commands.
    location: Location,
}

/// A copy that the driver has finished.
pub(super) struct Copied<T> {
    pub proxy: Id,
    pub extent: Extent,
    pub memory: ClResult<HostMemory>,
    pub note: T,
}

/// The copies that are with the driver, oldest first. Each has a note of its owner's.
pub(super) struct Copies<T>(VecDeque<Copy<T>>);

impl<T> Default for Copies<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Copies<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.0.len() < AHEAD
    }

    pub fn read(&mut self, proxy: Id, from: &Memory, piece: Piece, to: Slot, note: T) -> ClResult {
        let location = from.location.part(piece)?;
        let transfer = from.queue.driver.read(&location, HostMemory::Staged(to), AT_ONCE)?;
        self.0.push_back(Copy { proxy, transfer, has_callback: false, note, location });
        // A queue that cannot be flushed fails its commands.
        let _ = from.queue.driver.flush();
        Ok(())
    }

    /// `location` is a part of `to`.
    pub fn write(
        &mut self,
        proxy: Id,
        to: &Memory,
        location: Location,
        from: HostMemory,
        note: T,
    ) -> ClResult {
        let transfer = to.queue.driver.write(&location, None, from, AT_ONCE)?;
        self.0.push_back(Copy { proxy, transfer, has_callback: false, note, location });
        let _ = to.queue.driver.flush();
        Ok(())
    }

    pub fn take_finished(&mut self) -> Option<Copied<T>> {
        let memory = self.0.front_mut()?.transfer.reclaim()?;
        let Copy { proxy, transfer, note, location, .. } = self.0.pop_front()?;
        let memory = check(transfer.event.status().min(CL_COMPLETE)).map(|()| memory);
        Some(Copied { proxy, extent: location.extent(), memory, note })
    }

    /// Has the driver wake `waker` when the oldest finishes. Returns whether there is any.
    pub fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        if let Some(copy) = self.0.front_mut().filter(|copy| !copy.has_callback) {
            let waker = waker.clone();
            copy.has_callback = copy.transfer.event.when_finished(move || waker.wake()).is_ok();
        }
        !self.is_empty()
    }
}
