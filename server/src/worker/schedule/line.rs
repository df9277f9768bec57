//! The unfinished commands of one queue, and the order that the queue puts them in.

use std::collections::VecDeque;
use std::rc::Rc;

use telecl_proto::ClResult;
use telecl_proto::link::Bell;
use telecl_proto::v1::Marker;

use super::signal::{Signal, Stage};
use super::task::Task;
use super::{HostQueue, Shared, Work};
use crate::driver::Order;
use crate::meter::Busy;

pub struct Line {
    queue: Rc<HostQueue>,
    tasks: VecDeque<Task>,
    /// No task before this one is held.
    first_held: usize,
    /// No task before this one lacks an event that it needs.
    first_uncovered: usize,
    /// The latest barrier of an out-of-order queue.
    barrier: Option<Rc<Signal>>,
    needs_flush: bool,
    /// While the device has any of its commands.
    busy: Option<Busy>,
}

impl Line {
    pub fn new(queue: Rc<HostQueue>) -> Self {
        Self {
            queue,
            tasks: VecDeque::new(),
            first_held: 0,
            first_uncovered: 0,
            barrier: None,
            needs_flush: false,
            busy: None,
        }
    }

    pub fn add(&mut self, mut task: Task, check: bool, shared: &mut Shared) -> ClResult {
        let in_order = self.queue.is_in_order();
        // Commands without events have left the line, so only this shows when the transfer's turn has come.
        if in_order && task.work.is_chunked() && self.queue.unfenced.get() > 0 {
            self.add(Task::of_worker(&self.queue, Work::Marker(Marker::default()))?, false, shared)?;
        }
        if !in_order {
            let order: Vec<_> = match task.work {
                Work::Finish | Work::Marker(Marker { after_all: true, .. }) => {
                    // The latest such marker stands for all before it.
                    let covers =
                        |task: &Task| matches!(task.work, Work::Marker(Marker { after_all: true, .. }));
                    let first = self.tasks.iter().rposition(covers).unwrap_or(0);
                    self.tasks.range(first..).map(|task| task.signal.clone()).collect()
                }
                _ => self.barrier.iter().filter(|barrier| barrier.stage() < Stage::Ended).cloned().collect(),
            };
            task.follows.extend(order);
        }
        let none_held = self.first_held == self.tasks.len();
        // A chunked transfer could fail halfway, with parts in the driver, so it starts from the line.
        if (none_held || !in_order) && !task.work.is_chunked() {
            self.needs_flush |= task.submit(&self.queue, false, shared)?;
        }
        match &task.work {
            Work::Launch(call, range) if check && task.is_held() => {
                call.check(&self.queue.driver.device, range)?
            }
            Work::Marker(Marker { barrier: true, .. }) => self.barrier = Some(task.signal.clone()),
            _ => {}
        }
        if let Some(event) = task.event {
            shared.events.insert(event, task.signal.clone());
        }
        if !task.is_forgettable(&self.queue) {
            task.wait_in_line(&self.queue, shared);
            self.first_held += usize::from(none_held && !task.is_held());
            self.tasks.push_back(task);
        }
        Ok(())
    }

    /// Gives the driver what has become ready.
    pub fn submit(&mut self, shared: &mut Shared) {
        let in_order = self.queue.is_in_order();
        for index in self.first_held..self.tasks.len() {
            let task = &mut self.tasks[index];
            if task.is_held() {
                match task.submit(&self.queue, index == 0 || !in_order, shared) {
                    Ok(submitted) => self.needs_flush |= submitted,
                    Err(code) => {
                        self.needs_flush = true;
                        task.report_failure(&self.queue, code, shared);
                    }
                }
            }
            if !task.is_held() {
                self.first_held += usize::from(index == self.first_held);
            } else if in_order {
                break;
            }
        }
        if std::mem::take(&mut self.needs_flush) {
            self.cover(shared);
            // A queue that cannot be flushed fails its commands, and that is reported.
            let _ = self.queue.driver.flush();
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

    /// Ends the commands that have finished. Returns whether any remain.
    pub fn reap(&mut self, shared: &mut Shared) -> bool {
        let mut finish = |task: &mut Task| task.reap(&self.queue, shared).then(|| task.end(shared)).is_some();
        if self.queue.is_in_order() {
            while self.tasks.front_mut().is_some_and(&mut finish) {
                self.tasks.pop_front();
                self.first_held = self.first_held.saturating_sub(1);
                self.first_uncovered = self.first_uncovered.saturating_sub(1);
            }
        } else {
            self.tasks.retain_mut(|task| !finish(task));
            self.first_held = self.tasks.iter().take_while(|task| !task.is_held()).count();
        }
        let is_busy = self.leading().any(|task| task.is_running());
        if is_busy != self.busy.is_some() {
            self.busy = is_busy.then(|| self.queue.driver.device.meter.busy());
        }
        !self.tasks.is_empty()
    }

    /// The tasks that the device may be working on now.
    fn leading(&mut self) -> impl Iterator<Item = &mut Task> {
        let count = if self.queue.is_in_order() { 1 } else { self.tasks.len() };
        self.tasks.iter_mut().take(count)
    }

    pub fn note_started(&mut self, shared: &mut Shared) {
        self.leading().for_each(|task| task.note_started(shared));
    }

    /// Sets the fewest callbacks that show when an awaited task can go on, or with `all` when any
    /// can. Returns whether any task is running.
    pub fn arm(&mut self, bell: &'static Bell, all: bool) -> bool {
        let reach = (self.first_held + 1).min(self.tasks.len());
        if all || !self.queue.is_in_order() {
            self.leading().for_each(|task| task.arm(bell));
        } else if let Some(awaited) = self.tasks.iter().take(reach).position(Task::is_awaited) {
            // A chunked transfer's parts are reaped only once it leads the line.
            let last =
                if self.tasks[awaited].work.is_chunked() { awaited.saturating_sub(1) } else { awaited };
            self.tasks
                .range_mut(..=last)
                .rev()
                .filter(|task| task.is_running())
                .take(1)
                .for_each(|task| task.arm(bell));
        }
        self.is_running()
    }

    pub fn is_running(&self) -> bool {
        self.tasks.iter().any(Task::is_running)
    }

    pub fn awaits_gpu(&self) -> bool {
        self.tasks.front().is_some_and(|task| task.is_running() || task.work.is_chunked())
            && self.queue.is_gpu
    }
}
