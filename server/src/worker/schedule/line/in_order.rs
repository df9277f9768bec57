//! An in-order queue, whose commands are submitted and ended strictly in turn.

use std::collections::VecDeque;
use std::rc::Rc;

use telecl_proto::ClResult;
use telecl_proto::link::Waker;
use telecl_proto::v1::Marker;

use super::Tasks;
use crate::driver::Order;
use crate::worker::schedule::task::Task;
use crate::worker::schedule::{HostQueue, PASS_TASKS, Shared, Work};

pub struct InOrder {
    queue: Rc<HostQueue>,
    tasks: VecDeque<Task>,
    /// No task before this one is held.
    first_held: usize,
    /// No task before this one lacks an event that it needs.
    first_uncovered: usize,
    /// No task before this one is awaited.
    first_awaited: usize,
    needs_flush: bool,
}

impl InOrder {
    pub fn new(queue: Rc<HostQueue>) -> Self {
        let tasks = VecDeque::new();
        Self { queue, tasks, first_held: 0, first_uncovered: 0, first_awaited: 0, needs_flush: false }
    }

    fn submit(&mut self, shared: &mut Shared) {
        for task in self.tasks.range_mut(self.first_held..).take(PASS_TASKS) {
            self.needs_flush |= task.submit_if_held(&self.queue, self.first_held == 0, shared);
            if task.is_held() {
                break;
            }
            self.first_held += 1;
        }
        if std::mem::take(&mut self.needs_flush) {
            self.cover(shared);
            self.queue.flush();
        }
    }

    /// An event costs a GPU's driver a third of a launch, so commands whose ends nobody sees share one.
    fn cover(&mut self, shared: &mut Shared) {
        let (submitted, mut later) = (self.first_held, None);
        for task in self.tasks.range_mut(self.first_uncovered.min(submitted)..submitted).rev() {
            if task.needs_cover {
                later = later.or_else(|| {
                    let marker = self.queue.driver.marker(&Order::new(Vec::new(), true));
                    marker
                        .inspect_err(|&code| task.report_failure(&self.queue, code, shared))
                        .ok()?
                        .map(Rc::new)
                });
                task.cover(later.clone());
            } else {
                later = task.first_event().or(later);
            }
        }
        self.first_uncovered = submitted;
    }

    fn reap(&mut self, shared: &mut Shared) {
        for _ in 0..PASS_TASKS {
            if !self.tasks.front_mut().is_some_and(|task| task.reap(&self.queue, shared)) {
                return;
            }
            self.tasks.pop_front();
            for index in [&mut self.first_held, &mut self.first_uncovered, &mut self.first_awaited] {
                *index = index.saturating_sub(1);
            }
        }
    }

    /// How many tasks at the front the driver may have a part of.
    fn begun(&self) -> usize {
        (self.first_held + 1).min(self.tasks.len())
    }

    /// The task whose end shows that an awaited one can go on.
    fn next_to_arm(&mut self) -> Option<&mut Task> {
        let begun = self.begun();
        let unseen = self.tasks.range(self.first_awaited.min(begun)..begun);
        self.first_awaited += unseen.take_while(|task| !task.is_awaited()).count();
        let awaited = self.tasks.get(self.first_awaited).filter(|_| self.first_awaited < begun)?;
        // A chunked transfer's parts are reaped only once it leads the line.
        let last = self.first_awaited.saturating_sub(awaited.work.is_chunked().into());
        self.tasks.range_mut(..=last).rfind(|task| task.is_running())
    }
}

impl Tasks for InOrder {
    fn add(&mut self, mut task: Task, check: bool, shared: &mut Shared) -> ClResult {
        // Commands without events have left the line, so only this shows when the transfer's turn has come.
        if task.work.is_chunked() && self.queue.unfenced.get() > 0 {
            self.add(Task::of_worker(&self.queue, Work::Marker(Marker::default()))?, false, shared)?;
        }
        let none_held = self.first_held == self.tasks.len();
        self.needs_flush |= task.admit(&self.queue, none_held, check, shared)?;
        if !task.is_forgettable() {
            task.wait_in_line(&self.queue, shared);
            self.first_held += usize::from(none_held && !task.is_held());
            self.tasks.push_back(task);
        }
        Ok(())
    }

    fn note_awaited(&mut self) {
        self.first_awaited = 0;
    }

    fn advance(&mut self, shared: &mut Shared) {
        self.submit(shared);
        self.reap(shared);
    }

    fn note_started(&mut self, shared: &mut Shared) {
        self.tasks.front_mut().into_iter().for_each(|task| task.note_started(shared));
    }

    fn arm(&mut self, waker: &'static Waker, all: bool) {
        if let Some(task) = if all { self.tasks.front_mut() } else { self.next_to_arm() } {
            task.arm(|| waker.wake());
        }
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn is_running(&self) -> bool {
        self.tasks.range(..self.begun()).any(Task::is_running)
    }

    fn is_busy(&self) -> bool {
        self.tasks.front().is_some_and(Task::is_running)
    }

    fn needs_polling(&self) -> bool {
        self.tasks.front().is_some_and(|task| !task.is_blocked())
    }
}
