//! What a command can see of another command, or of a user event, that it waits for.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::pending_notices::Urgency;
use super::queue::QueueKey;
use super::rules::{self, Reason};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventPhase {
    Held,
    /// The driver has all of the command.
    Submitted,
    /// It has completed or failed, and its notice is on the way to the client.
    Finished,
}

/// The commands that must be looked at again because a dependency has moved on, each listed once.
pub struct Woken<E>(VecDeque<Rc<EventState<E>>>);

impl<E> Woken<E> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    fn push(&mut self, state: Rc<EventState<E>>) {
        if !state.is_woken.replace(true) {
            self.0.push_back(state);
        }
    }

    pub fn pop(&mut self) -> Option<Rc<EventState<E>>> {
        self.0.pop_front().inspect(|state| state.is_woken.set(false))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Every command has one, even if the program has asked for no event. `E` is the driver's event.
pub struct EventState<E> {
    /// This is `None` for a user event.
    pub queue: Option<QueueKey>,
    /// The command's position in an out-of-order queue.
    pub position: Cell<u64>,
    /// Whether an event of the command's wait list has failed.
    pub has_failed_wait: Cell<bool>,
    /// Whether the client has asked for the bytes of this deferred read.
    pub is_fetched: Cell<bool>,
    /// How soon the command's `Done` notice must be sent.
    pub urgency: Cell<Urgency>,
    phase: Cell<EventPhase>,
    status: Cell<i32>,
    /// While the command is `Submitted`, the driver's events that together stand for it.
    driver_events: RefCell<Vec<Rc<E>>>,
    has_fence: Cell<bool>,
    dependents: RefCell<Vec<(Weak<Self>, Reason)>>,
    is_woken: Cell<bool>,
}

impl<E> EventState<E> {
    fn new(queue: Option<QueueKey>, urgency: Urgency, phase: EventPhase, status: i32) -> Rc<Self> {
        Rc::new(Self {
            queue,
            position: 0.into(),
            has_failed_wait: false.into(),
            is_fetched: false.into(),
            urgency: urgency.into(),
            phase: phase.into(),
            status: status.into(),
            driver_events: RefCell::default(),
            has_fence: false.into(),
            dependents: RefCell::default(),
            is_woken: false.into(),
        })
    }

    pub fn of_command(queue: QueueKey, urgency: Urgency) -> Rc<Self> {
        Self::new(Some(queue), urgency, EventPhase::Held, 0)
    }

    pub fn of_user() -> Rc<Self> {
        Self::new(None, Urgency::Awaited, EventPhase::Held, 0)
    }

    pub fn failed(status: i32) -> Rc<Self> {
        Self::new(None, Urgency::Awaited, EventPhase::Finished, status)
    }

    pub fn phase(&self) -> EventPhase {
        self.phase.get()
    }

    pub fn is_finished(&self) -> bool {
        self.phase() == EventPhase::Finished
    }

    /// An error code if the command has failed, and otherwise 0.
    pub fn status(&self) -> i32 {
        self.status.get()
    }

    pub fn is_unset_user_event(&self) -> bool {
        self.queue.is_none() && self.phase() == EventPhase::Held
    }

    pub fn driver_events(&self) -> Vec<Rc<E>> {
        self.driver_events.borrow().clone()
    }

    /// Whether the driver has all of the command, and its own events stand for it.
    pub fn lacks_fence(&self) -> bool {
        self.phase() == EventPhase::Submitted && !self.has_fence.get()
    }

    /// Has commands that are submitted from now on wait for a fence behind it, in place of its own events.
    pub fn set_fence(&self, fence: Rc<E>) {
        self.has_fence.set(true);
        self.driver_events.replace(vec![fence]);
    }

    pub fn add_dependent(&self, dependent: &Rc<Self>, reason: Reason) {
        if self.is_finished() {
            return;
        }
        let mut dependents = self.dependents.borrow_mut();
        // A dependent that fails finishes without waiting for this event, and such ones must not pile up here.
        if dependents.len() == dependents.capacity() {
            dependents.retain(|(dependent, _)| dependent.upgrade().is_some_and(|state| !state.is_finished()));
            let kept = dependents.len();
            dependents.reserve(kept);
        }
        dependents.push((Rc::downgrade(dependent), reason));
    }

    pub fn submit(&self, status: i32, driver_events: Vec<Rc<E>>, woken: &mut Woken<E>) {
        self.phase.set(EventPhase::Submitted);
        self.status.set(status);
        self.driver_events.replace(driver_events);
        for (dependent, reason) in self.dependents.borrow().iter() {
            let Some(dependent) = dependent.upgrade() else { continue };
            if rules::inherits_failure(*reason, status) {
                dependent.has_failed_wait.set(true);
            }
            woken.push(dependent);
        }
    }

    pub fn finish(&self, status: i32, woken: &mut Woken<E>) {
        self.submit(status, Vec::new(), woken);
        self.phase.set(EventPhase::Finished);
        self.dependents.take();
    }
}
