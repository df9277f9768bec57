//! The one way by which a command is put in a queue: what it must wait for, when its bytes may leave,
//! and when its call may return.

use std::any::Any;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Enqueue, Finish, Id, Marker};
use telecl_proto::{ClResult, check};

use super::early::Target;
use super::usage::{End, Stretch};
use super::{Context, Job, Traffic};
use crate::lock::{Mutex, rank};
use crate::session::{Completion, Direction, OnFinish, Session};
use crate::{guest, stats, trace};

/// A queue on the server, and what the client knows of its progress.
pub(super) struct Stream {
    pub id: Id,
    session: Arc<Session>,
    flags: AtomicU64,
    state: Mutex<State, rank::Queue>,
}

#[derive(Default)]
struct State {
    /// Its latest command, writes that returned early aside.
    tail: Tail,
    /// The latest such write.
    early: Option<Arc<Completion>>,
    /// The epoch in which a command of it last depended on a user event.
    gate: Option<u64>,
    /// Its latest commands that have no completion, unless they are known to have ended.
    stretch: Option<Arc<Stretch>>,
}

#[derive(Default)]
enum Tail {
    #[default]
    None,
    /// When this completes, so has all before it. Its `Done` comes without being asked for unless it is quiet.
    Known {
        completion: Arc<Completion>,
        is_quiet: bool,
    },
    Unknown,
}

impl State {
    fn looks_idle(&self) -> bool {
        match &self.tail {
            Tail::None => true,
            Tail::Known { completion, .. } => completion.has_completed(),
            Tail::Unknown => false,
        }
    }
}

impl Stream {
    pub fn new(session: Arc<Session>, flags: u64) -> Arc<Self> {
        Arc::new(Self { id: Id::mint(), session, flags: flags.into(), state: Mutex::default() })
    }

    pub fn flags(&self) -> u64 {
        self.flags.load(SeqCst)
    }

    /// The flags of its queue on the server. A trace needs the device's times.
    pub fn server_flags(&self) -> u64 {
        self.flags()
            | if trace::is_on() && self.flags() & CL_QUEUE_ON_DEVICE == 0 {
                CL_QUEUE_PROFILING_ENABLE
            } else {
                0
            }
    }

    pub fn set_flags(&self, flags: u64) {
        self.flags.store(flags, SeqCst);
    }

    fn is_in_order(&self) -> bool {
        self.flags() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0
    }

    /// Returns the command's completion if it is visible.
    pub fn submit(self: &Arc<Self>, context: &Context, job: Job) -> ClResult<Option<Arc<Completion>>> {
        let Job { mut traffic, mut waits, is_visible, is_blocking, asks, reach, memory, on_success, label } =
            job;
        let session = &self.session;
        let asks = asks || session.is_synchronous;
        session.wait_for_room()?;
        let writes = reach.writes();
        let using = (!reach.is_empty()).then(|| context.shadow.begin_use(reach)).transpose()?;
        waits.retain(|wait| !wait.has_completed());
        if waits.len() >= WAIT_LIST {
            guest::warn(format_args!("a command may wait for fewer than {WAIT_LIST} unfinished events"));
            return Err(CL_OUT_OF_HOST_MEMORY);
        }
        traffic.spare(&memory);

        let mut early_writes = context.early_writes.lock();
        let mut state = self.state.lock();
        let is_idle = state.looks_idle();
        let gate = self.gate(&mut state, is_idle, &waits);
        // The end of a stretch must not wait for a user event that its own commands do not wait for.
        if is_idle || gate.is_some() {
            self.close_stretch(&mut state);
        }
        let is_finish = matches!(traffic, Traffic::Device(Work::Finish(_)));
        let (work, payload) = traffic.pack(session, gate.is_some());
        let target = Target::of(&memory, using.is_some());
        // An event would need profiling times by the time that the call returns.
        let returns_early = is_blocking
            && is_idle
            && waits.is_empty()
            && matches!((&work, &payload), (Work::Write(_), None))
            && writes.is_empty()
            && !asks
            && !(is_visible && self.flags() & CL_QUEUE_PROFILING_ENABLE != 0)
            && early_writes.is_unused(target);
        let visible_ends = memory.iter().filter(|memory| !returns_early && memory.has_visible_end());
        let mut kept: Vec<_> =
            visible_ends.map(|memory| Box::new(memory.clone()) as Box<dyn Any + Send>).collect();
        let shows_end = !kept.is_empty() || on_success.is_some();
        let is_quiet = returns_early || !(is_visible || is_blocking || shows_end);
        let traced = trace::Command::new(self.id, || label.unwrap_or_else(|| stats::current().into()))
            .filter(|_| !is_finish);
        let is_tracked = traced.is_some() || payload.is_some() || using.is_some() || gate.is_some();
        let completion =
            (!is_quiet || returns_early || is_tracked).then(|| Completion::new(session, CL_QUEUED, gate));
        completion.iter().filter(|_| shows_end).for_each(|completion| completion.show_end());

        let mut wait_for = if is_finish { Vec::new() } else { early_writes.holding(self.id, &memory) };
        wait_for.extend(waits.iter().map(|wait| wait.id));
        let command = Enqueue {
            queue: Some(self.id),
            event: completion.as_ref().map(|completion| completion.id),
            quiet: is_quiet && payload.as_ref().is_none_or(|payload| payload.direction == Direction::Read),
            wait_for,
            work: Some(work),
            writes,
        };
        if let Some((using, completion)) = using.zip(completion.clone()) {
            using.completion.get_or_init(|| completion);
            kept.push(Box::new(using));
        }
        let in_order = self.is_in_order().then_some(self.id);
        // A command that the driver may refuse would end out of turn.
        if let Some(end) = completion.as_ref().filter(|_| (in_order.is_some() || is_finish) && !asks)
            && let Some(stretch) = state.stretch.take()
        {
            stretch.end.get_or_init(|| end.clone());
            kept.push(Box::new(stretch));
        }
        let pending = completion.clone().map(|completion| {
            completion
                .tracked(payload.map(|payload| (self.id, payload)), OnFinish { kept, on_success, traced })
        });
        let call = session.enqueue(command, pending, asks);
        match completion.clone() {
            Some(write) if returns_early => {
                early_writes.add(&write, in_order, target);
                state.early = Some(write);
            }
            Some(completion) if in_order.is_some() || is_finish || is_idle => {
                state.tail = Tail::Known { completion, is_quiet };
            }
            _ => state.tail = Tail::Unknown,
        }
        if !returns_early {
            let end = completion.clone().map_or_else(|| self.stretch(&mut state), End::Own);
            early_writes.note_command(in_order, end, &memory);
        }
        drop((state, early_writes));

        let accepted = session.await_acceptance(call);
        let Some(completion) = completion else { return accepted.map(|()| None) };
        accepted.inspect_err(|&code| session.finish(completion.id, code))?;
        if returns_early {
            session.take_late_failure(self.id)?;
            return Ok(is_visible.then(|| Completion::new(session, CL_COMPLETE, None)));
        }
        if is_blocking {
            session.wait_for_reply(|| completion.has_ended())?;
            session.take_late_failure(self.id).and(check(completion.status()))?;
        }
        Ok(is_visible.then_some(completion))
    }

    /// How the end of a command that has no completion can be learnt.
    fn stretch(self: &Arc<Self>, state: &mut State) -> End {
        let open = || {
            let stream = Arc::downgrade(self);
            let close = move || stream.upgrade().iter().for_each(|it| it.close_stretch(&mut it.state.lock()));
            Arc::new(Stretch { close: Box::new(close), end: OnceLock::new() })
        };
        End::Shared(Arc::downgrade(state.stretch.get_or_insert_with(open)))
    }

    /// Has the server report when the commands that have no completion have ended.
    fn close_stretch(&self, state: &mut State) {
        let Some(stretch) = state.stretch.take().filter(|_| !state.looks_idle()) else { return };
        let marker = self.post(Work::Marker(Marker { after_all: true, barrier: false }), None);
        stretch.end.get_or_init(|| marker).clone().keep(stretch);
    }

    /// For a queue that the program has released: a command that ends last, unless all have ended.
    pub fn retire(&self) -> Option<Arc<Completion>> {
        let mut state = self.state.lock();
        self.close_stretch(&mut state);
        (!state.looks_idle()).then(|| self.post(Work::Finish(Finish {}), state.gate))
    }

    /// Enqueues a command of the library's own, which the program cannot see.
    fn post(&self, work: Work, gate: Option<u64>) -> Arc<Completion> {
        let completion = Completion::new(&self.session, CL_QUEUED, gate);
        let (queue, event) = (Some(self.id), Some(completion.id));
        let command = Enqueue { queue, event, work: Some(work), ..Enqueue::default() };
        // A lost session has no command left to wait for.
        drop(self.session.enqueue(command, Some(completion.tracked(None, OnFinish::default())), false));
        completion
    }

    /// The current epoch, if a command with these `waits` may be held until the program sets a user event.
    fn gate(&self, state: &mut State, is_idle: bool, waits: &[Arc<Completion>]) -> Option<u64> {
        let inherited = state.gate.filter(|_| !is_idle);
        let latest = waits.iter().map(|wait| wait.gate).fold(inherited, Option::max);
        state.gate = latest.filter(|&epoch| epoch == self.session.user_epoch());
        state.gate
    }

    /// Whether its latest command may be waiting for a user event.
    pub fn is_gated(&self) -> bool {
        let state = self.state.lock();
        !state.looks_idle() && state.gate.is_some_and(|epoch| epoch == self.session.user_epoch())
    }

    /// Whether a command that waits for nothing would start at once.
    pub fn is_idle(&self, context: &Context) -> bool {
        let is_fenced = context.early_writes.lock().has_any_to_pointers();
        !is_fenced && self.state.lock().looks_idle()
    }

    pub fn finish(self: &Arc<Self>, context: &Context) -> ClResult {
        let state = self.state.lock();
        let early_done = state.early.as_ref().is_none_or(|write| write.has_completed());
        let is_idle = state.looks_idle();
        let last = match &state.tail {
            Tail::Known { completion, is_quiet: false } if !is_idle => Some(completion.clone()),
            _ => None,
        };
        drop(state);
        // The last command's own `Done` will do, unless it fails, which it can do out of turn.
        let finished = match last {
            Some(last) => self.session.wait(|| last.has_ended()).map(|()| last.has_completed())?,
            None => is_idle && early_done,
        };
        if finished {
            return self.session.take_late_failure(self.id);
        }
        self.submit(context, Job::of(Work::Finish(Finish {})).blocking(true)).map(drop)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.session.release(self.id);
        // Releasing a queue flushes it.
        self.session.flush();
    }
}
