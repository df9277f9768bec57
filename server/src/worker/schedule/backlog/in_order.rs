//! An in-order queue, whose commands are submitted and reaped strictly in their order.

use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Waker;

use opencl_sys::CL_COMPLETE;
use telecl_proto::ClResult;
use telecl_proto::v1::Marker;

use super::tasks::{Tasks, WakeFor};
use crate::driver::EventArgs;
use crate::worker::schedule::driver::{DriverEvent, DriverQueue};
use crate::worker::schedule::queue::CommandQueue;
use crate::worker::schedule::rules;
use crate::worker::schedule::session_state::{PASS_TASKS, SessionState};
use crate::worker::schedule::task::Task;
use crate::worker::schedule::work::Work;

pub struct InOrder<Q: DriverQueue> {
    queue: Rc<CommandQueue<Q>>,
    tasks: VecDeque<Task<Q>>,
    /// No task before this one is held.
    first_held: usize,
    /// No task before this one lacks an event that it needs.
    first_needing_event: usize,
    /// No task before this one is awaited.
    first_awaited: usize,
    needs_flush: bool,
    fence: Option<Fence<Q::Event>>,
}

/// Shows when the tasks at the front have finished, where other queues could hold up their own events.
struct Fence<E> {
    event: E,
    /// How many tasks come before it.
    tasks: usize,
}

impl<Q: DriverQueue> InOrder<Q> {
    pub fn new(queue: Rc<CommandQueue<Q>>) -> Self {
        Self {
            queue,
            tasks: VecDeque::new(),
            first_held: 0,
            first_needing_event: 0,
            first_awaited: 0,
            needs_flush: false,
            fence: None,
        }
    }

    fn submit(&mut self, session: &mut SessionState<Q::Event>) {
        for task in self.tasks.range_mut(self.first_held..).take(PASS_TASKS) {
            self.needs_flush |= task.submit_if_held(&self.queue, self.first_held == 0, session);
            if task.is_held() {
                break;
            }
            self.first_held += 1;
        }
        if std::mem::take(&mut self.needs_flush) {
            self.share_events(session);
            self.queue.flush();
        }
    }

    /// Gives each task that was submitted without an event the event of the next command that has one. If there
    /// is no such command, one marker serves them all.
    fn share_events(&mut self, session: &mut SessionState<Q::Event>) {
        let (submitted, mut later) = (self.first_held, None);
        for task in self.tasks.range_mut(self.first_needing_event.min(submitted)..submitted).rev() {
            if task.needs_event() {
                later = later.or_else(|| {
                    let marker = self.queue.driver.marker(EventArgs { wait_list: &[], with_event: true });
                    marker
                        .inspect_err(|&code| task.report_failure(&self.queue, code, session))
                        .ok()?
                        .map(Rc::new)
                });
                task.borrow_event(later.clone());
            } else {
                later = task.first_event().or(later);
            }
        }
        self.first_needing_event = submitted;
    }

    /// Lets a fence that has completed stand for the events before it, and places the next if one is needed.
    fn follow_fence(&mut self, session: &SessionState<Q::Event>) {
        if let Some(fence) = self.fence.take_if(|fence| fence.event.status() == CL_COMPLETE) {
            self.tasks.range_mut(..fence.tasks).for_each(|task| task.note_overtaken(&self.queue));
        } else if self.fence.is_none()
            && session.has_several_busy_queues
            && self.tasks.front().is_some_and(|task| task.takes_fence(&self.queue))
            && let Some(event) = self.queue.driver.fence()
        {
            self.fence = Some(Fence { event, tasks: self.first_held });
            self.queue.flush();
        }
    }

    fn reap(&mut self, session: &mut SessionState<Q::Event>) {
        for _ in 0..PASS_TASKS {
            if !self.tasks.front_mut().is_some_and(|task| task.reap(&self.queue, session)) {
                return;
            }
            self.tasks.pop_front();
            for index in [&mut self.first_held, &mut self.first_needing_event, &mut self.first_awaited] {
                *index = index.saturating_sub(1);
            }
            self.fence.take_if(|fence| {
                fence.tasks -= 1;
                fence.tasks == 0
            });
        }
    }

    /// How many tasks at the front the driver may have a part of.
    fn begun(&self) -> usize {
        (self.first_held + 1).min(self.tasks.len())
    }

    /// The task that must finish next for the first awaited task to go on.
    fn next_to_wake_for(&mut self) -> Option<&mut Task<Q>> {
        let begun = self.begun();
        let unchecked = self.tasks.range(self.first_awaited.min(begun)..begun);
        self.first_awaited += unchecked.take_while(|task| !task.is_awaited()).count();
        let awaited = self.tasks.get(self.first_awaited).filter(|_| self.first_awaited < begun)?;
        // The parts of a transfer in chunks are reaped only once all tasks before it have been.
        let last = self.first_awaited.saturating_sub(awaited.work.is_chunked().into());
        self.tasks.range_mut(..=last).rfind(|task| task.is_running())
    }
}

impl<Q: DriverQueue> Tasks<Q> for InOrder<Q> {
    fn add(
        &mut self,
        mut task: Task<Q>,
        needs_reply: bool,
        session: &mut SessionState<Q::Event>,
    ) -> ClResult {
        if rules::needs_marker_first(task.work.is_chunked(), self.queue.since_event.get()) {
            self.add(Task::of_worker(&self.queue, Work::Marker(Marker::default()))?, false, session)?;
        }
        let none_held = !self.holds_any();
        self.needs_flush |= task.admit(&self.queue, none_held, needs_reply, session)?;
        if !task.is_forgettable() {
            task.note_kept(&self.queue, session);
            self.first_held += usize::from(none_held && !task.is_held());
            self.tasks.push_back(task);
        }
        Ok(())
    }

    fn holds_any(&self) -> bool {
        self.first_held < self.tasks.len()
    }

    fn note_submitted(&mut self) {
        self.needs_flush = true;
    }

    fn note_awaited(&mut self) {
        self.first_awaited = 0;
    }

    fn advance(&mut self, session: &mut SessionState<Q::Event>) {
        self.submit(session);
        self.follow_fence(session);
        self.reap(session);
    }

    fn note_started(&mut self, session: &mut SessionState<Q::Event>) {
        self.tasks.front_mut().into_iter().for_each(|task| task.note_started(session));
    }

    fn request_callbacks(&mut self, waker: &Waker, wake_for: WakeFor) {
        let task = match wake_for {
            WakeFor::AwaitedTask if !self.queue.is_deep() => self.next_to_wake_for(),
            _ => self.tasks.front_mut(),
        };
        if let Some(task) = task {
            let waker = waker.clone();
            task.request_callback(move || waker.wake());
        }
    }

    fn all(&self) -> Box<dyn Iterator<Item = &Task<Q>> + '_> {
        Box::new(self.tasks.iter())
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn is_running(&self) -> bool {
        self.tasks.range(..self.begun()).any(Task::is_running)
    }

    fn needs_polling(&self) -> bool {
        self.tasks.front().is_some_and(|task| !task.is_blocked())
    }
}
