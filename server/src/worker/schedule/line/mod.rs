//! The unfinished commands of one queue, and the order that the queue puts them in.

mod in_order;
mod out_of_order;

use std::rc::Rc;

use telecl_proto::ClResult;
use telecl_proto::link::Waker;

use super::task::Task;
use super::{HostQueue, Shared};
use crate::meter::Busy;
use in_order::InOrder;
use out_of_order::OutOfOrder;

/// What the two kinds of queue do in different ways. No method takes longer for there being held commands.
pub trait Tasks {
    /// Submits the task if it is ready. See [`super::Schedule::enqueue`] for `check`.
    fn add(&mut self, task: Task, check: bool, shared: &mut Shared) -> ClResult;

    /// Notes that a dependency of the task at this place has moved on.
    fn wake(&mut self, _place: u64) {}

    /// Notes that a quiet task has become an awaited one.
    fn note_awaited(&mut self) {}

    /// Submits some of what has become ready, and ends some of what has finished.
    fn advance(&mut self, shared: &mut Shared);

    /// Tells the client of commands that the device has started.
    fn note_started(&mut self, shared: &mut Shared);

    /// Has the driver wake `waker` when an awaited task can go on, or with `all` when any can.
    fn arm(&mut self, waker: &'static Waker, all: bool);

    fn is_empty(&self) -> bool;

    /// Whether the driver has a part of any task.
    fn is_running(&self) -> bool;

    /// Whether the device may be working on a task now.
    fn is_busy(&self) -> bool;

    /// Whether a task can move on without being woken, through the device or the lanes.
    fn needs_polling(&self) -> bool;
}

pub struct Line {
    pub queue: Rc<HostQueue>,
    pub tasks: Box<dyn Tasks>,
    /// Whether the schedule has it among those that each pass visits.
    pub is_active: bool,
    /// While the device has any of its commands.
    busy: Option<Busy>,
}

impl Line {
    pub fn new(queue: Rc<HostQueue>) -> Self {
        let tasks: Box<dyn Tasks> = if queue.is_in_order() {
            Box::new(InOrder::new(queue.clone()))
        } else {
            Box::new(OutOfOrder::new(queue.clone()))
        };
        Self { queue, tasks, is_active: false, busy: None }
    }

    pub fn advance(&mut self, shared: &mut Shared) {
        self.tasks.advance(shared);
        let is_busy = self.tasks.is_busy();
        if is_busy != self.busy.is_some() {
            self.busy = is_busy.then(|| self.queue.driver.device.meter.busy());
        }
        self.is_active = self.tasks.needs_polling();
    }
}
