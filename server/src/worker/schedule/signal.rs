//! What other commands can see of a command or a user event that they wait for.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use telecl_proto::v1::Id;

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

#[derive(Default)]
pub struct Signal {
    /// `None` for a user event.
    pub queue: Option<Id>,
    /// Whether the client has asked for the bytes of this deferred read.
    pub fetched: Cell<bool>,
    /// Whether nobody waits for its `Done`.
    pub quiet: Cell<bool>,
    stage: Cell<Stage>,
    status: Cell<i32>,
    /// While it is `Submitted`, the driver's events that together stand for it.
    events: RefCell<Vec<Rc<Event>>>,
}

impl Signal {
    pub fn of_command(queue: Id, quiet: bool) -> Rc<Self> {
        Rc::new(Self { queue: Some(queue), quiet: quiet.into(), ..Self::default() })
    }

    pub fn of_user() -> Rc<Self> {
        Rc::default()
    }

    pub fn failed(status: i32) -> Rc<Self> {
        let signal = Self::of_user();
        signal.end(status);
        signal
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

    pub fn submit(&self, status: i32, events: Vec<Rc<Event>>) {
        self.stage.set(Stage::Submitted);
        self.status.set(status);
        self.events.replace(events);
    }

    pub fn end(&self, status: i32) {
        self.submit(status, Vec::new());
        self.stage.set(Stage::Ended);
    }
}
