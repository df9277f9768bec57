//! The one way by which a command is put in a queue: what it must wait for, when its bytes may leave,
//! and when its call may return.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::*;
use parking_lot::Mutex;
use telecl_proto::limits::WAIT_LIST;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Enqueue, Finish, Id};
use telecl_proto::{ClResult, check, ensure};

use super::{Context, Job, Traffic};
use crate::session::{Aftermath, Completion, Direction, Pending, Session};
use crate::{stats, trace};

/// A queue on the server, and what the client knows of its progress.
pub(super) struct Stream {
    pub id: Id,
    session: Arc<Session>,
    flags: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Its latest command, writes that returned early aside.
    tail: Tail,
    /// The latest such write.
    early: Option<Arc<Completion>>,
    /// The epoch in which a command of it last depended on a user event.
    gate: Option<u64>,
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

/// A write that returned early. All later commands of its context wait for it, so no program can tell.
pub(super) struct Fence {
    completion: Arc<Completion>,
    /// The queue whose order already sees to that.
    orders: Option<Id>,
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
    pub fn new(session: Arc<Session>, flags: u64) -> Self {
        Self { id: Id::mint(), session, flags: flags.into(), state: Mutex::default() }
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
    pub fn submit(&self, context: &Context, job: Job) -> ClResult<Option<Arc<Completion>>> {
        let Job { traffic, mut waits, is_visible, is_blocking, asks, reach, kept, on_success, label } = job;
        let session = &self.session;
        let asks = asks || session.is_synchronous;
        session.wait_for_room()?;
        let writes = reach.writes();
        let using = (!reach.is_empty()).then(|| context.shadow.begin_use(reach)).transpose()?;
        waits.retain(|wait| !wait.has_completed());

        ensure(waits.len() < WAIT_LIST, CL_OUT_OF_HOST_MEMORY)?;

        let mut fence = context.fence.lock();
        let mut state = self.state.lock();
        let is_idle = state.looks_idle();
        let gate = self.gate(&mut state, is_idle, &waits);
        let is_finish = matches!(traffic, Traffic::Device(Work::Finish(_)));
        let (work, payload) = traffic.pack(session, gate.is_some());
        // An event would need profiling times by the time that the call returns.
        let returns_early = is_blocking
            && is_idle
            && waits.is_empty()
            && matches!((&work, &payload), (Work::Write(_), None))
            && writes.is_empty()
            && !asks
            && !(is_visible && self.flags() & CL_QUEUE_PROFILING_ENABLE != 0);
        let is_quiet =
            returns_early || !(is_visible || is_blocking || kept.is_some() || on_success.is_some());
        let traced = trace::Command::new(self.id, || label.unwrap_or_else(|| stats::current().into()))
            .filter(|_| !is_finish);
        let completion =
            (!is_quiet || traced.is_some() || returns_early || payload.is_some() || using.is_some())
                .then(|| Completion::new(session, CL_QUEUED, gate));

        completion.iter().filter(|_| kept.is_some() || on_success.is_some()).for_each(|it| it.show_end());

        fence.take_if(|fence| fence.completion.has_ended());
        let fenced = fence
            .as_ref()
            .filter(|fence| fence.orders != Some(self.id) && !is_finish)
            .map(|fence| &fence.completion);
        let command = Enqueue {
            queue: Some(self.id),
            event: completion.as_ref().map(|completion| completion.id),
            quiet: is_quiet && payload.as_ref().is_none_or(|payload| payload.direction == Direction::Read),
            wait_for: waits.iter().chain(fenced).map(|wait| wait.id).collect(),
            work: Some(work),
            writes,
        };
        let (kept, _dropped_at_return) = if returns_early { (None, kept) } else { (kept, None) };
        let kept = match using.zip(completion.clone()) {
            Some((using, completion)) => {
                using.completion.get_or_init(|| completion);
                Some(Box::new((kept, using)) as _)
            }
            None => kept,
        };
        let pending = completion.clone().map(|completion| {
            Pending::of_command(completion, self.id, payload, Aftermath { kept, on_success, traced })
        });
        let call = session.enqueue(Body::Enqueue(command), pending, asks);
        match completion.clone() {
            Some(completion) if returns_early => {
                state.early = Some(completion.clone());
                *fence = Some(Fence { completion, orders: self.is_in_order().then_some(self.id) });
            }
            Some(completion) if self.is_in_order() || is_finish || (is_idle && fence.is_none()) => {
                state.tail = Tail::Known { completion, is_quiet };
            }
            _ => state.tail = Tail::Unknown,
        }
        drop((state, fence));

        let accepted = call.and_then(|call| call.map_or(Ok(()), |call| check(session.reply_to(call)?.code)));
        let Some(completion) = completion else { return accepted.map(|()| None) };
        accepted.inspect_err(|&code| session.end(completion.id, code))?;
        if returns_early {
            session.take_failure(self.id)?;
            return Ok(is_visible.then(|| Completion::new(session, CL_COMPLETE, None)));
        }
        if is_blocking {
            session.wait_for_reply(|| completion.has_ended())?;
            session.take_failure(self.id).and(check(completion.status()))?;
        }
        Ok(is_visible.then_some(completion))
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
        let is_fenced = context.fence.lock().as_ref().is_some_and(|fence| !fence.completion.has_ended());
        !is_fenced && self.state.lock().looks_idle()
    }

    pub fn finish(&self, context: &Context) -> ClResult {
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
            return self.session.take_failure(self.id);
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
