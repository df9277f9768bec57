//! Binary semaphores. They exist only in the client: a wait is a marker that waits for the event of its signal.

use std::collections::VecDeque;
use std::sync::Arc;

use opencl_sys::CL_INVALID_SEMAPHORE_KHR;
use telecl_proto::v1::Id;

use super::handle::object;
use super::{Context, Device, Event, Handle};
use crate::lock::Mutex;

pub struct Semaphore {
    handle: Handle,
    /// The signals that have no wait yet, or else the waits that have no signal.
    unmatched: Mutex<VecDeque<(Side, Arc<Event>)>>,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
}
object!(Semaphore, CL_INVALID_SEMAPHORE_KHR);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Signal,
    /// Its event is a user event, which is to be set when the signal has finished.
    Wait,
}

impl Semaphore {
    pub fn new(context: Arc<Context>, device: Arc<Device>, properties: Vec<u64>) -> Arc<Self> {
        let handle = Handle::new::<Self>(Id::mint());
        Arc::new(Self { handle, unmatched: Mutex::default(), context, device, properties })
    }

    /// Takes the oldest event of the other side. If there is none, it keeps its `own` for the next.
    pub fn meet(&self, side: Side, own: Option<&Arc<Event>>) -> Option<Arc<Event>> {
        // Dropping an event takes other locks, so these are dropped after the guard.
        let mut failed = Vec::new();
        let mut unmatched = self.unmatched.lock();
        // A signal that has failed would otherwise take the place of this one, and so each wait would pass a signal early.
        unmatched.retain(|(kept, event)| {
            let is_replaced = [side, *kept] == [Side::Signal; 2] && event.completion.has_failed();
            failed.extend(is_replaced.then(|| event.clone()));
            !is_replaced
        });
        if unmatched.front().is_some_and(|(first, _)| *first != side) {
            return unmatched.pop_front().map(|(_, event)| event);
        }
        unmatched.extend(own.map(|event| (side, event.clone())));
        None
    }

    pub fn is_signalled(&self) -> bool {
        let first = self.unmatched.lock().front().cloned();
        first.is_some_and(|(side, event)| side == Side::Signal && event.completion.has_completed())
    }
}
