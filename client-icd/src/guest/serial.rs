//! Threads that run jobs one after another. A job may block for as long as the program likes.

use std::cell::Cell;
use std::collections::VecDeque;
// parking_lot keeps a list of waiting threads, which a forked child would inherit. The standard types keep none.
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::streams::warn;
use super::threads::spawn;
use crate::sys::has_sessions;

pub type Job = Box<dyn FnOnce() + Send>;

/// Runs the program's callbacks.
pub static CALLBACKS: Serial = Serial::new("callback");

/// Does the library's own work for commands that have finished, which is how a merged context moves things between servers.
pub static COURIER: Serial = Serial::new("courier");

/// Writes what kernels have printed.
pub static OUTPUT: Serial = Serial::new("output");

thread_local! {
    /// The name of the queue whose thread this is.
    static SERVED: Cell<&'static str> = const { Cell::new("") };
}

/// A queue of jobs with a thread of its own. The thread starts with the first job, and ends when there is neither a
/// job nor a session.
pub struct Serial {
    name: &'static str,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    jobs: VecDeque<Job>,
    /// The id of the process in which the thread is running. A forked child has to start its own.
    running_in: Option<u32>,
    is_busy: bool,
}

impl State {
    fn has_thread(&self) -> bool {
        self.running_in == Some(std::process::id())
    }

    fn has_work(&self) -> bool {
        self.is_busy || !self.jobs.is_empty()
    }
}

impl Serial {
    const fn new(name: &'static str) -> Self {
        let state = State { jobs: VecDeque::new(), running_in: None, is_busy: false };
        Self { name, state: Mutex::new(state), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn run(&'static self, job: Job) {
        let mut state = self.lock();
        state.jobs.push_back(job);
        if !state.has_thread() {
            match spawn(self.name, || self.serve()) {
                Ok(_) => state.running_in = Some(std::process::id()),
                Err(error) => warn(format_args!("cannot start the {} thread: {error}", self.name)),
            }
        }
        self.changed.notify_all();
    }

    pub fn is_this_thread(&self) -> bool {
        SERVED.get() == self.name
    }

    fn serve(&self) {
        SERVED.set(self.name);
        let mut state = self.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                state.is_busy = true;
                drop(state);
                job();
                state = self.lock();
                state.is_busy = false;
                continue;
            }
            self.changed.notify_all();
            if !has_sessions() {
                state.running_in = None;
                return;
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Waits until all jobs have run, but no longer than `patience`.
    pub fn settle(&self, patience: Duration) {
        drop(self.changed.wait_timeout_while(self.lock(), patience, |state| state.has_work()));
    }

    /// Waits for the thread to end, if it has nothing left to do.
    pub(super) fn dismiss(&self) {
        let state = self.lock();
        self.changed.notify_all();
        let is_leaving = |state: &mut State| state.has_thread() && !state.has_work() && !has_sessions();
        drop(self.changed.wait_timeout_while(state, Duration::from_secs(1), is_leaving));
    }
}
