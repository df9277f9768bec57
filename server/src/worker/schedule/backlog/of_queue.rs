//! A queue's backlog, as the schedule sees it whatever the queue's order.

use std::rc::Rc;

use super::in_order::InOrder;
use super::out_of_order::OutOfOrder;
use super::tasks::Tasks;
use crate::worker::schedule::driver::DriverQueue;
use crate::worker::schedule::queue::{CommandQueue, QueueKey};
use crate::worker::schedule::session_state::SessionState;

pub struct Backlog<Q: DriverQueue> {
    pub queue: Rc<CommandQueue<Q>>,
    pub tasks: Box<dyn Tasks<Q>>,
    /// Whether it is in the list of queues that each pass visits.
    is_active: bool,
}

impl<Q: DriverQueue> Backlog<Q> {
    pub fn new(queue: Rc<CommandQueue<Q>>) -> Self {
        let tasks: Box<dyn Tasks<Q>> = if queue.is_in_order() {
            Box::new(InOrder::new(queue.clone()))
        } else {
            Box::new(OutOfOrder::new(queue.clone()))
        };
        Self { queue, tasks, is_active: false }
    }

    /// Adds it to the queues that each pass visits, unless it is among them.
    pub fn activate(&mut self, active: &mut Vec<QueueKey>) {
        if !std::mem::replace(&mut self.is_active, true) {
            active.push(self.queue.key);
        }
    }

    /// Returns whether the next pass must visit it too.
    pub fn advance(&mut self, session: &mut SessionState<Q::Event>) -> bool {
        self.tasks.advance(session);
        self.is_active = self.tasks.needs_polling();
        self.is_active
    }
}
