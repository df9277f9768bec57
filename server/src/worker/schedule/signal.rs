//! What other commands can see of a command or a user event that they wait for.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use super::QueueKey;
use crate::driver::Event;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Held,
    /// All of it is with the driver.
    Submitted,
    /// The client has been told.
    Ended,
}

/// Why one command depends on another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The program has said so. A failure is passed on.
    WaitList,
    /// A marker, a barrier or the zeroing of new memory orders them.
    Order,
}

/// The commands that must be looked at again because a dependency has moved on, each listed once.
#[derive(Default)]
pub struct Woken(VecDeque<Rc<Signal>>);

impl Woken {
    fn push(&mut self, signal: Rc<Signal>) {
        if !signal.is_woken.replace(true) {
            self.0.push_back(signal);
        }
    }

    pub fn pop(&mut self) -> Option<Rc<Signal>> {
        self.0.pop_front().inspect(|signal| signal.is_woken.set(false))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Signal {
    /// `None` for a user event.
    pub queue: Option<QueueKey>,
    /// Its place in an out-of-order queue.
    pub place: Cell<u64>,
    /// Whether an event of its wait list has failed.
    pub has_failed_wait: Cell<bool>,
    /// Whether the client has asked for the bytes of this deferred read.
    pub fetched: Cell<bool>,
    /// Whether nobody waits for its `Done`.
    pub quiet: Cell<bool>,
    stage: Cell<Stage>,
    status: Cell<i32>,
    /// While it is `Submitted`, the driver's events that together stand for it.
    events: RefCell<Vec<Rc<Event>>>,
    dependents: RefCell<Vec<(Weak<Signal>, Cause)>>,
    is_woken: Cell<bool>,
}

impl Signal {
    pub fn of_command(queue: QueueKey, quiet: bool) -> Rc<Self> {
        Rc::new(Self { queue: Some(queue), quiet: quiet.into(), ..Self::default() })
    }

    pub fn of_user() -> Rc<Self> {
        Rc::default()
    }

    pub fn failed(status: i32) -> Rc<Self> {
        Rc::new(Self { stage: Stage::Ended.into(), status: status.into(), ..Self::default() })
    }

    pub fn stage(&self) -> Stage {
        self.stage.get()
    }

    pub fn has_failed(&self) -> bool {
        self.status.get() < 0
    }

    pub fn is_unset_user_event(&self) -> bool {
        self.queue.is_none() && self.stage() == Stage::Held
    }

    pub fn events(&self) -> Vec<Rc<Event>> {
        self.events.borrow().clone()
    }

    pub fn add_dependent(&self, dependent: &Rc<Self>, cause: Cause) {
        if self.stage() == Stage::Ended {
            return;
        }
        let mut dependents = self.dependents.borrow_mut();
        // Commands that have failed go without waiting for it, and must not pile up here.
        if dependents.len() == dependents.capacity() {
            dependents.retain(|(dependent, _)| dependent.strong_count() > 0);
            let kept = dependents.len();
            dependents.reserve(kept);
        }
        dependents.push((Rc::downgrade(dependent), cause));
    }

    pub fn submit(&self, status: i32, events: Vec<Rc<Event>>, woken: &mut Woken) {
        self.stage.set(Stage::Submitted);
        self.status.set(status);
        self.events.replace(events);
        for (dependent, cause) in self.dependents.borrow().iter() {
            let Some(dependent) = dependent.upgrade() else { continue };
            if status < 0 && *cause == Cause::WaitList {
                dependent.has_failed_wait.set(true);
            }
            woken.push(dependent);
        }
    }

    pub fn end(&self, status: i32, woken: &mut Woken) {
        self.submit(status, Vec::new(), woken);
        self.stage.set(Stage::Ended);
        self.dependents.take();
    }
}
