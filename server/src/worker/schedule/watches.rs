//! Lists of events that something outside the queues waits for.

use std::rc::Rc;

use opencl_sys::{CL_COMPLETE, CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST};
use rustc_hash::FxHashMap;

use super::dependencies::Dependencies;
use super::event::EventState;

/// Names one list for the whole session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Watch(u64);

pub struct Watches<E> {
    /// Each list has a state of its own, which its events wake. The list's number is that state's position.
    waiting: FxHashMap<u64, (Dependencies<E>, Rc<EventState<E>>)>,
    made: u64,
    /// The lists whose events have all finished, each with the status that a command would get from it.
    pub ended: Vec<(Watch, i32)>,
}

impl<E> Watches<E> {
    pub fn new() -> Self {
        Self { waiting: FxHashMap::default(), made: 0, ended: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn add(&mut self, dependencies: Dependencies<E>) -> Watch {
        self.made += 1;
        let state = EventState::of_user();
        state.position.set(self.made);
        dependencies.subscribe(&state);
        self.waiting.insert(self.made, (dependencies, state));
        self.review(self.made);
        Watch(self.made)
    }

    /// Looks again at the list with this number.
    pub fn review(&mut self, number: u64) {
        if self.waiting.get(&number).is_some_and(|(dependencies, _)| dependencies.have_finished())
            && let Some((dependencies, _)) = self.waiting.remove(&number)
        {
            let has_failed = dependencies.have_failed();
            let status = if has_failed { CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST } else { CL_COMPLETE };
            self.ended.push((Watch(number), status));
        }
    }
}
