//! What one command waits for. Checking it again and again costs no more than reading the list once.

use std::cell::Cell;
use std::rc::Rc;

use super::signal::{Cause, Signal, Stage};

pub struct Dependencies {
    all: Vec<(Rc<Signal>, Cause)>,
    /// How many at the start of the list are known to have been submitted, and to have ended.
    submitted: Cell<usize>,
    ended: Cell<usize>,
}

impl Dependencies {
    pub fn new(wait_list: impl Iterator<Item = Rc<Signal>>) -> Self {
        let all = wait_list.map(|signal| (signal, Cause::WaitList)).collect();
        Self { all, submitted: 0.into(), ended: 0.into() }
    }

    /// Adds commands that come earlier, and whose failure is not passed on.
    pub fn follow(&mut self, earlier: impl IntoIterator<Item = Rc<Signal>>) {
        self.all.extend(earlier.into_iter().map(|signal| (signal, Cause::Order)));
    }

    pub fn wait_list(&self) -> impl Iterator<Item = &Rc<Signal>> {
        self.all.iter().take_while(|(_, cause)| *cause == Cause::WaitList).map(|(signal, _)| signal)
    }

    /// All that have not ended, and perhaps some that have.
    pub fn unfinished(&self) -> impl Iterator<Item = &Rc<Signal>> {
        self.all[self.ended.get()..].iter().map(|(signal, _)| signal)
    }

    pub fn are_submitted(&self) -> bool {
        self.have_reached(Stage::Submitted, &self.submitted)
    }

    pub fn have_ended(&self) -> bool {
        self.have_reached(Stage::Ended, &self.ended)
    }

    fn have_reached(&self, stage: Stage, known: &Cell<usize>) -> bool {
        let more = self.all[known.get()..].iter().take_while(|(signal, _)| signal.stage() >= stage).count();
        known.update(|known| known + more);
        known.get() == self.all.len()
    }

    /// Has `dependent` woken whenever one of them moves on.
    pub fn subscribe(&self, dependent: &Rc<Signal>) {
        self.all.iter().for_each(|(signal, cause)| signal.add_dependent(dependent, *cause));
    }

    /// Stops waiting for the part of the wait list that may never be submitted.
    pub fn drop_held_waits(&mut self) {
        self.all.retain(|(signal, cause)| *cause == Cause::Order || signal.stage() > Stage::Held);
        (self.submitted, self.ended) = Default::default();
    }
}
