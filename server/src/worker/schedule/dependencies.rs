//! The events that one command waits for. Checking them again and again costs no more than reading the list once.

use std::cell::Cell;
use std::rc::Rc;

use super::event::{EventPhase, EventState};
use super::rules::{self, Reason};

pub struct Dependencies<E> {
    /// The wait list comes first.
    all: Vec<(Rc<EventState<E>>, Reason)>,
    /// How many at the start of the list are known to have been submitted, and how many to have finished.
    submitted: Cell<usize>,
    finished: Cell<usize>,
}

impl<E> Dependencies<E> {
    pub fn new(wait_list: impl Iterator<Item = Rc<EventState<E>>>) -> Self {
        let all = wait_list.map(|state| (state, Reason::WaitList)).collect();
        Self { all, submitted: 0.into(), finished: 0.into() }
    }

    /// Adds commands that come earlier, and whose failure is not passed on.
    pub fn follow(&mut self, earlier: impl IntoIterator<Item = Rc<EventState<E>>>) {
        self.all.extend(earlier.into_iter().map(|state| (state, Reason::Order)));
    }

    pub fn wait_list(&self) -> impl Iterator<Item = &Rc<EventState<E>>> {
        self.all.iter().take_while(|(_, reason)| *reason == Reason::WaitList).map(|(state, _)| state)
    }

    /// Whether one of them has already failed in a way that fails the command.
    pub fn have_failed(&self) -> bool {
        self.all.iter().any(|(state, reason)| rules::inherits_failure(*reason, state.status()))
    }

    /// All that have not finished, and perhaps some that have.
    pub fn unfinished(&self) -> impl Iterator<Item = &Rc<EventState<E>>> {
        self.all[self.finished.get()..].iter().map(|(state, _)| state)
    }

    pub fn are_submitted(&self) -> bool {
        self.have_reached(EventPhase::Submitted, &self.submitted)
    }

    pub fn have_finished(&self) -> bool {
        self.have_reached(EventPhase::Finished, &self.finished)
    }

    fn have_reached(&self, phase: EventPhase, known: &Cell<usize>) -> bool {
        let more = self.all[known.get()..].iter().take_while(|(state, _)| state.phase() >= phase).count();
        known.update(|known| known + more);
        known.get() == self.all.len()
    }

    /// Has `dependent` woken whenever one of them moves on.
    pub fn subscribe(&self, dependent: &Rc<EventState<E>>) {
        self.all.iter().for_each(|(state, reason)| state.add_dependent(dependent, *reason));
    }

    /// Stops waiting for the events of the wait list that are still held, since they may never be submitted.
    pub fn drop_held_waits(&mut self) {
        self.all.retain(|(state, reason)| *reason == Reason::Order || state.phase() > EventPhase::Held);
        (self.submitted, self.finished) = Default::default();
    }
}
