//! The session's shares of its devices, and the queues whose work those are running.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::task::Waker;

use super::driver::DriverQueue;
use super::occupancy::Occupancy;
use super::queue::CommandQueue;
use super::share::Share;
use crate::control::{Access, Demand};

pub struct Devices<Q: DriverQueue> {
    /// By the index of the device's meter.
    shares: BTreeMap<usize, Rc<Share>>,
    /// A queue that the program has released is kept here until its work has ended.
    occupied: Vec<Rc<CommandQueue<Q>>>,
}

impl<Q: DriverQueue> Devices<Q> {
    pub(super) fn new() -> Self {
        Self { shares: BTreeMap::new(), occupied: Vec::new() }
    }

    pub(super) fn share(&mut self, device: usize) -> &Rc<Share> {
        self.shares.entry(device).or_default()
    }

    pub fn demand(&self, device: usize) -> Demand {
        self.shares.get(&device).map_or(Demand::Idle, |share| share.demand())
    }

    pub fn access(&self, device: usize) -> Access {
        self.shares.get(&device).map_or(Access::Alone, |share| share.access())
    }

    /// Whether work is held only because other sessions use its device.
    pub fn are_wanted(&self) -> bool {
        self.shares.values().any(|share| share.is_wanted())
    }

    /// Whether the driver may be running work of the program's.
    pub fn are_occupied(&self) -> bool {
        !self.occupied.is_empty()
    }

    /// Whether the schedule must be advanced again within `MARK_DELAY`.
    pub fn lack_marks(&self) -> bool {
        self.occupancies().any(Occupancy::lacks_mark)
    }

    fn occupancies(&self) -> impl Iterator<Item = &Occupancy<Q::Event>> {
        self.occupied.iter().filter_map(|queue| queue.occupancy.get())
    }

    pub(super) fn start_pass(&self) {
        self.shares.values().for_each(|share| share.forget_wanted());
    }

    pub(super) fn note_visited(&mut self, queue: &Rc<CommandQueue<Q>>) {
        if queue.occupancy.get().is_some_and(Occupancy::enlist) {
            self.occupied.push(queue.clone());
        }
    }

    /// Returns whether work that is held may now have room.
    pub(super) fn end_pass(&mut self) -> bool {
        if self.occupied.is_empty() {
            return false;
        }
        self.shares.values().for_each(|share| share.forget_running());
        let mut has_progress = false;
        self.occupied.retain(|queue| {
            let (has_finished_some, stays) =
                queue.occupancy.get().map_or((false, false), |it| it.review(&queue.driver));
            has_progress |= has_finished_some;
            stays
        });
        has_progress && self.are_wanted()
    }

    pub(super) fn request_callbacks(&self, waker: &Waker) {
        self.occupancies().for_each(|occupancy| occupancy.request_callback(waker));
    }
}
