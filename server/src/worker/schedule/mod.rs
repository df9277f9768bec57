//! Holding each command until it is ready, giving it to the driver, and noticing when it has ended.
//!
//! The driver never sees a user event, nor a command whose bytes have not come: either can stall
//! its other work. Once a command's dependencies are all with the driver, the order is the driver's job.

mod dependencies;
mod flow;
mod line;
mod news;
mod profile;
mod signal;
mod task;
mod work;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::link::Waker;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Id, Span};
use telecl_proto::{ClResult, ensure};

use super::bulk::Bulk;
use super::refusals::within_limit;
use super::timer::Timer;
use crate::driver::{Context, Queue};
use dependencies::Dependencies;
pub use flow::{Download, Upload};
use line::Line;
use news::News;
pub use news::Written;
use signal::{Signal, Stage, Woken};
use task::Task;
pub use work::{Mirror, Work};

/// The client is held back beyond this much work: commands in the driver, plus KiB of inline data.
const LOAD: usize = 32 << 10;

/// The most unfinished commands, and the most unfinished events.
const HELD: usize = 1 << 20;

/// Commands that wait for user events cannot hold the client back, so past this load they are refused.
const HELD_LOAD: usize = 1 << 20;

/// One `advance` makes at most this many passes, and in each a queue submits or ends about this many commands
/// at most. The executor then reads and reports, however many more are ready.
const PASSES: usize = 4;
const PASS_TASKS: usize = 256;

/// Names one queue for good. Its id does not, since the client may release that and use it again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct QueueKey(u64);

/// A driver's queue, and what the schedule knows of it.
pub struct HostQueue {
    pub id: Id,
    key: QueueKey,
    pub driver: Arc<Queue>,
    pub flags: u64,
    is_gpu: bool,
    /// Commands given to the driver since the last one that had an event.
    unfenced: Cell<usize>,
    /// In an in-order queue, the `CL_PROFILING_COMMAND_QUEUED` that was last reported.
    last_queued: Cell<u64>,
    /// The latest `CL_PROFILING_COMMAND_END` that has been reported.
    last_end: Cell<u64>,
}

impl HostQueue {
    pub fn new(id: Id, driver: Queue, flags: u64) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (key, is_gpu) = (QueueKey(MADE.fetch_add(1, Ordering::Relaxed)), !driver.device.is_cpu());
        Self {
            id,
            key,
            is_gpu,
            driver: Arc::new(driver),
            flags,
            unfenced: 0.into(),
            last_queued: 0.into(),
            last_end: 0.into(),
        }
    }

    fn flush(&self) {
        // A queue that cannot be flushed fails its commands, and that is reported.
        let _ = self.driver.flush();
    }

    fn is_in_order(&self) -> bool {
        self.flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }
}

pub struct Schedule {
    /// The queues that have unfinished commands.
    lines: FxHashMap<QueueKey, Line>,
    /// Those that each pass visits. The others have only commands that wait to be woken.
    active: Vec<QueueKey>,
    shared: Shared,
}

/// What every task may touch.
struct Shared {
    bulk: Arc<Bulk>,
    /// Events that have not ended, or have failed and are not yet released.
    events: FxHashMap<Id, Rc<Signal>>,
    woken: Woken,
    news: News,
    load: usize,
    tasks: usize,
    timer: Option<Arc<Timer>>,
    /// For each context, the latest zeroing of new memory, while that may be unfinished.
    clearing: Vec<(Weak<Context>, Rc<Signal>)>,
    /// Whether the last pass over the lines changed anything.
    moved: bool,
}

impl Schedule {
    pub fn new(bulk: Arc<Bulk>, timer: Option<Arc<Timer>>) -> Self {
        Self {
            lines: FxHashMap::default(),
            active: Vec::new(),
            shared: Shared {
                bulk,
                events: FxHashMap::default(),
                woken: Woken::default(),
                news: News::default(),
                load: 0,
                tasks: 0,
                timer,
                clearing: Vec::new(),
                moved: false,
            },
        }
    }

    /// Takes a command, and submits it if it is ready. With `check`, one that has to be held is first
    /// checked as far as it can be without the driver. After an error, nothing of it remains.
    pub fn enqueue(&mut self, queue: Rc<HostQueue>, work: Work, ticket: Ticket, check: bool) -> ClResult {
        ensure(queue.flags & CL_QUEUE_ON_DEVICE == 0, CL_INVALID_COMMAND_QUEUE)?;
        ensure(ticket.event.is_none_or(|event| !self.shared.events.contains_key(&event)), CL_INVALID_EVENT)?;
        within_limit(self.shared.tasks + 1, HELD, "unfinished commands")?;
        within_limit(self.shared.events.len() + 1, HELD, "events")?;
        within_limit(self.shared.load + 1, HELD_LOAD, "KiB of small transfers and arguments that wait")?;
        within_limit(ticket.wait_for.len(), WAIT_LIST, "unfinished events in a wait list")?;
        let waits = ticket.wait_for.iter().filter_map(|id| self.shared.events.get(id).cloned());
        let dependencies = Dependencies::new(waits);
        let mut task = Task::new(&queue, work, ticket, dependencies)?;
        self.shared.clearing.retain(|(_, signal)| signal.stage() < Stage::Ended);
        let context = Arc::as_ptr(&queue.driver.context);
        let clearing = self.shared.clearing.iter().find(|(other, _)| other.as_ptr() == context);
        task.follow(clearing.map(|(_, signal)| signal.clone()));
        self.add(queue, task, check)
    }

    /// Fills new memory, on a queue of the worker's own, ahead of all later commands of its context.
    pub fn clear(&mut self, queue: Rc<HostQueue>, work: Work) -> ClResult {
        let (context, task) = (Arc::downgrade(&queue.driver.context), Task::of_worker(&queue, work)?);
        let signal = task.signal.clone();
        self.add(queue, task, false)?;
        self.shared
            .clearing
            .retain(|(other, signal)| !other.ptr_eq(&context) && signal.stage() < Stage::Ended);
        self.shared.clearing.push((context, signal));
        Ok(())
    }

    fn add(&mut self, queue: Rc<HostQueue>, task: Task, check: bool) -> ClResult {
        let line = self.lines.entry(queue.key).or_insert_with(|| Line::new(queue));
        activate(line, &mut self.active);
        line.tasks.add(task, check, &mut self.shared)
    }

    /// Fails the event of a command that was refused after the client had gone on.
    pub fn fail(&mut self, event: Id, status: i32) {
        let has_room = self.shared.events.len() < 2 * HELD;
        if let Entry::Vacant(entry) = self.shared.events.entry(event) {
            if has_room {
                entry.insert(Signal::failed(status));
            }
            self.shared.news.push(Body::Done(Done { event: Some(event), status, ..Done::default() }), false);
        }
    }

    pub fn create_user_event(&mut self, id: Option<Id>) -> ClResult {
        let id = id.filter(|id| !self.shared.events.contains_key(id)).ok_or(CL_INVALID_VALUE)?;
        within_limit(self.shared.events.len() + 1, HELD, "events")?;
        self.shared.events.insert(id, Signal::of_user());
        Ok(())
    }

    pub fn set_user_event(&mut self, id: Option<Id>, status: i32) -> ClResult {
        let id = id.ok_or(CL_INVALID_EVENT)?;
        let signal = self
            .shared
            .events
            .get(&id)
            .filter(|signal| signal.is_unset_user_event())
            .ok_or(CL_INVALID_EVENT)?;
        ensure(status <= CL_COMPLETE, CL_INVALID_VALUE)?;
        signal.end(status, &mut self.shared.woken);
        if status == CL_COMPLETE {
            self.shared.events.remove(&id);
        }
        Ok(())
    }

    pub fn fetch(&mut self, event: Option<Id>) -> ClResult {
        event
            .and_then(|id| self.shared.events.get(&id))
            .map(|signal| signal.fetched.set(true))
            .ok_or(CL_INVALID_EVENT)
    }

    /// Makes a quiet command's end known at once, whether or not it has ended yet.
    pub fn hurry(&mut self, event: Option<Id>) -> ClResult {
        match self.shared.events.get(&event.ok_or(CL_INVALID_EVENT)?) {
            Some(signal) if signal.stage() < Stage::Ended => {
                signal.quiet.set(false);
                if let Some(line) = signal.queue.and_then(|queue| self.lines.get_mut(&queue)) {
                    line.tasks.note_awaited();
                }
            }
            _ => self.shared.news.hurry(),
        }
        Ok(())
    }

    pub fn release_event(&mut self, id: Id) {
        self.shared.events.remove(&id);
    }

    /// Submits what has become ready and ends what has finished, within bounds. Returns whether anything changed.
    pub fn advance(&mut self) -> bool {
        (0..PASSES).take_while(|_| self.pass()).count() > 0
    }

    /// Whether the last `advance` did all that there was to do.
    pub fn is_settled(&self) -> bool {
        !self.shared.moved
    }

    /// Returns whether anything changed.
    fn pass(&mut self) -> bool {
        self.shared.moved = false;
        for signal in std::iter::from_fn(|| self.shared.woken.pop()).take(PASS_TASKS) {
            if let Some(line) = signal.queue.and_then(|queue| self.lines.get_mut(&queue)) {
                line.tasks.wake(signal.place.get());
                activate(line, &mut self.active);
            }
        }
        self.active.retain(|&key| {
            let Entry::Occupied(mut line) = self.lines.entry(key) else { return false };
            line.get_mut().advance(&mut self.shared);
            if line.get().tasks.is_empty() {
                line.remove();
                return false;
            }
            line.get().is_active
        });
        self.shared.moved |= !self.shared.woken.is_empty();
        self.shared.moved
    }

    fn active_lines(&self) -> impl Iterator<Item = &Line> {
        self.active.iter().filter_map(|key| self.lines.get(key))
    }

    /// Tells the client of commands that the device has started.
    pub fn note_started(&mut self) {
        for key in &self.active {
            self.lines.entry(*key).and_modify(|line| line.tasks.note_started(&mut self.shared));
        }
    }

    /// Has the driver wake `waker` when there is next something to do. Returns whether any command is running.
    pub fn arm(&mut self, waker: &'static Waker) -> bool {
        let full = self.is_full();
        for key in &self.active {
            self.lines.entry(*key).and_modify(|line| line.tasks.arm(waker, full));
        }
        self.is_running()
    }

    fn is_running(&self) -> bool {
        self.active_lines().any(|line| line.tasks.is_running())
    }

    /// Whether a device other than the CPU has commands whose end can be polled for.
    pub fn awaits_gpu(&self) -> bool {
        self.active_lines().any(|line| line.queue.is_gpu)
    }

    pub fn is_full(&self) -> bool {
        // Only the device can be waited for: anything else that is held may need a later command.
        self.shared.load > LOAD && self.is_running()
    }

    pub fn has_news(&self) -> bool {
        self.shared.news.is_due()
    }

    /// See [`News::take`].
    pub fn take_news(&mut self, out: &mut Vec<(Body, bool)>) -> Written {
        self.shared.news.take(out)
    }
}

fn activate(line: &mut Line, active: &mut Vec<QueueKey>) {
    if !std::mem::replace(&mut line.is_active, true) {
        active.push(line.queue.key);
    }
}

/// A command's place among the others, as the client gave it.
#[derive(Default)]
pub struct Ticket {
    pub event: Option<Id>,
    pub quiet: bool,
    pub wait_for: Vec<Id>,
    pub writes: Vec<Span>,
    /// Whether nothing but the order of its queue depends on just when it ends.
    pub is_unseen: bool,
}
