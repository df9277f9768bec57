//! A queue on the server, and what the client knows of its progress.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Enqueue, Finish, Id, Marker};

use super::backlog::Backlog;
use super::rules::{self, Reporting};
use super::turn::Turn;
use super::unfinished::{Group, Tracker};
use crate::lock::{Mutex, rank};
use crate::session::{Blockers, Completion, OnFinish, Payload, Session, WaitsFor};
use crate::trace;

pub struct RemoteQueue {
    pub id: Id,
    pub session: Arc<Session>,
    flags: AtomicU64,
    pub state: Mutex<QueueState, rank::Queue>,
    pub turn: Turn,
}

#[derive(Default)]
pub struct QueueState {
    /// Its latest command, writes that returned early aside.
    tail: Tail,
    latest_early_write: Option<Arc<Completion>>,
    /// The [gate](rules::gate) of its latest command.
    gate: Option<u64>,
    /// Those of all its commands, and of its barriers.
    blockers: Blockers,
    barrier_blockers: Blockers,
    /// Its latest commands that have no completion, until a later command stands for them.
    open_group: Option<Arc<Group>>,
    pub backlog: Backlog,
}

#[derive(Default)]
enum Tail {
    /// No command has been enqueued.
    #[default]
    Empty,
    /// When this command completes, so have all before it.
    Tracked(Arc<Completion>, Reporting),
    /// No report that is on its way will show that the queue has finished.
    Untracked,
}

impl QueueState {
    /// Whether the client has heard that all commands have completed, writes that returned early aside.
    pub fn is_idle(&self) -> bool {
        match &self.tail {
            Tail::Empty => true,
            Tail::Tracked(completion, _) => completion.has_completed(),
            Tail::Untracked => false,
        }
    }

    /// The same, with those writes.
    pub fn has_finished(&self) -> bool {
        self.is_idle() && self.latest_early_write.as_ref().is_none_or(|write| write.has_completed())
    }

    /// The last command, if it has not completed and its end will be reported promptly.
    pub fn awaitable_tail(&self) -> Option<Arc<Completion>> {
        match &self.tail {
            Tail::Tracked(completion, Reporting::Promptly) if !completion.has_completed() => {
                Some(completion.clone())
            }
            _ => None,
        }
    }

    pub fn note_early_write(&mut self, write: Arc<Completion>) {
        self.latest_early_write = Some(write);
    }

    /// Notes any other command. `last` is its completion, if it has one and finishes after all earlier commands.
    pub fn note_command(&mut self, last: Option<Arc<Completion>>, reporting: Reporting) {
        self.tail = last.map_or(Tail::Untracked, |completion| Tail::Tracked(completion, reporting));
    }

    /// Has a command that finishes after all earlier ones stand for those that have no completion.
    pub fn close_group_with(&mut self, last: &Arc<Completion>) {
        if let Some(group) = self.open_group.take() {
            group.last.get_or_init(|| Some(last.clone()));
        }
    }
}

impl RemoteQueue {
    pub fn new(session: Arc<Session>, flags: u64) -> Arc<Self> {
        Arc::new(Self {
            id: Id::mint(),
            session,
            flags: flags.into(),
            state: Mutex::default(),
            turn: Turn::default(),
        })
    }

    /// `CL_QUEUE_PROPERTIES`, as the program sees them.
    pub fn flags(&self) -> u64 {
        self.flags.load(SeqCst)
    }

    /// The flags to make it with on the server. A trace needs the device's times.
    pub fn server_flags(&self) -> u64 {
        let is_traced = trace::is_on() && self.flags() & CL_QUEUE_ON_DEVICE == 0;
        self.flags() | if is_traced { CL_QUEUE_PROFILING_ENABLE } else { 0 }
    }

    pub fn set_flags(&self, flags: u64) {
        self.flags.store(flags, SeqCst);
    }

    /// Its id, if it is an in-order queue.
    pub fn in_order_id(&self) -> Option<Id> {
        (self.flags() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0).then_some(self.id)
    }

    /// Makes way for a command with these unfinished `waits`, and returns its [gate](rules::gate).
    pub fn begin_command(
        &self,
        state: &mut QueueState,
        is_idle: bool,
        waits: &[Arc<Completion>],
    ) -> Option<u64> {
        let inherited = waits.iter().map(|wait| wait.pass_on_gate()).chain([state.gate.filter(|_| !is_idle)]);
        state.gate = rules::gate(inherited, || self.session.user_epoch());
        // A group must not be held up by a user event that its own commands do not wait for.
        if is_idle || state.gate.is_some() {
            self.close_group(state);
        }
        state.gate
    }

    /// Whether a command follows all earlier ones of this queue, and whether all later ones follow it. A read or a write
    /// need not give its `work`.
    pub fn order_of(&self, work: Option<&Work>) -> Marker {
        match work {
            _ if self.in_order_id().is_some() => Marker { after_all: true, barrier: true },
            Some(Work::Marker(marker)) => *marker,
            other => Marker { after_all: matches!(other, Some(Work::Finish(_))), barrier: false },
        }
    }

    /// Notes which user events a gated command waits for.
    pub fn note_blockers(
        &self,
        state: &mut QueueState,
        command: &Completion,
        work: &Work,
        waits: &[Arc<Completion>],
    ) {
        let Marker { after_all, barrier } = self.order_of(Some(work));
        let mut own = if after_all { &state.blockers } else { &state.barrier_blockers }.clone();
        waits.iter().for_each(|wait| own.add_all(&wait.blockers()));
        state.blockers.add_all(&own);
        if barrier {
            state.barrier_blockers.add_all(&own);
        }
        command.set_blockers(own);
    }

    /// Follows a command. Returns an earlier one that the call must wait for, because the queue is far ahead of its
    /// device. No call waits for commands that may themselves be waiting for the program.
    pub fn pace(&self, state: &mut QueueState) -> Option<Arc<Completion>> {
        let marker = || self.post(Work::Marker(Marker { after_all: true, barrier: false }), None);
        state.gate.is_none().then(|| state.backlog.pace(marker)).flatten()
    }

    /// Whether its latest command may be waiting for a user event.
    pub fn is_gated(&self) -> bool {
        let state = self.state.lock();
        !state.is_idle() && state.gate.is_some_and(|epoch| epoch == self.session.user_epoch())
    }

    /// How the end of a command that has no completion can be learnt.
    pub fn group_tracker(self: &Arc<Self>, state: &mut QueueState) -> Tracker {
        let open = || {
            let queue = Arc::downgrade(self);
            let close = move || queue.upgrade().iter().for_each(|it| it.close_group(&mut it.state.lock()));
            Arc::new(Group { close: Box::new(close), last: OnceLock::new() })
        };
        Tracker::Group(state.open_group.get_or_insert_with(open).clone())
    }

    /// Has the worker report when the commands that have no completion have finished.
    fn close_group(&self, state: &mut QueueState) {
        let Some(group) = state.open_group.take() else { return };
        let marker = || self.post(Work::Marker(Marker { after_all: true, barrier: false }), None);
        group.last.get_or_init(|| (!state.is_idle()).then(marker));
    }

    /// For a queue that the program has released: a command that finishes last, unless all have finished.
    pub fn retire(&self) -> Option<Arc<Completion>> {
        let mut state = self.state.lock();
        self.close_group(&mut state);
        let last = (!state.is_idle()).then(|| self.post(Work::Finish(Finish {}), state.gate));
        last.inspect(|last| last.set_blockers(state.blockers.clone()))
    }

    /// Enqueues a command of the library's own, which the program cannot see.
    fn post(&self, work: Work, gate: Option<u64>) -> Arc<Completion> {
        self.post_with(work, None, gate)
    }

    /// Sends a read or a write of the library's own at once, on a queue that has no command of the program's.
    pub fn transfer(&self, work: Work, payload: Option<Payload>) -> Arc<Completion> {
        let completion = self.post_with(work, payload, None);
        self.session.flush();
        completion.fail_if_lost();
        completion
    }

    fn post_with(&self, work: Work, payload: Option<Payload>, gate: Option<u64>) -> Arc<Completion> {
        let completion = Completion::new(&self.session, CL_QUEUED, gate);
        let command = Enqueue {
            queue: Some(self.id),
            event: Some(completion.id),
            work: Some(work),
            ..Enqueue::default()
        };
        // A lost session has no command left to wait for.
        drop(self.session.enqueue(
            command,
            Some(completion.tracked(payload.map(|payload| (self.id, payload)), OnFinish::default())),
            WaitsFor::Nothing,
        ));
        completion
    }
}

impl Drop for RemoteQueue {
    fn drop(&mut self) {
        self.session.release(self.id);
        // Releasing a queue flushes it.
        self.session.flush();
    }
}
