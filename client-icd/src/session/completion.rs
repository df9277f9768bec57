//! The progress of one command or user event, as far as the client knows.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use opencl_sys::*;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Await, CreateUserEvent, Disown, Id, SetUserEvent};
use telecl_proto::{ClResult, ensure};

use super::blockers::Blockers;
use super::callbacks::{self, Callback};
use super::interface::Session;
use super::machine::{LOST, Payload, Tracked, Transfer};
use super::pending::{OnFinish, Pending, Status};
use crate::guest::COURIER;
use crate::lock::Mutex;

/// An event callback. It is given the status that it waited for, or the error.
type Watcher = Box<dyn FnOnce(i32) + Send>;

/// The gate of a user event that no server knows. It lasts until that very event is set.
const OWN_GATE: u64 = u64::MAX;

pub struct Completion {
    pub id: Id,
    /// If it is *gated*, which is to depend on a user event: the [`Session::user_epoch`] in which it did.
    pub gate: Option<u64>,
    pub session: Arc<Session>,
    status: AtomicI32,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    times: Vec<u64>,
    watchers: Vec<(i32, Watcher)>,
    /// The library's own work for when it has finished.
    jobs: Vec<Callback>,
    /// Whether the program has kept it from running, by failing a user event.
    is_cancelled: bool,
    /// Whether the program has given this user event its status.
    is_set: bool,
    blockers: Blockers,
    /// Whether any command has had this user event in its wait list.
    is_waited_for: bool,
    /// The program can tell when it finishes even without its event.
    has_visible_end: bool,
}

impl Completion {
    pub fn new(session: &Arc<Session>, status: i32, gate: Option<u64>) -> Arc<Self> {
        Arc::new(Self {
            id: Id::mint(),
            gate,
            session: session.clone(),
            status: status.into(),
            details: Mutex::default(),
        })
    }

    pub fn of_user(session: &Arc<Session>) -> ClResult<Arc<Self>> {
        let epoch = session.shell.update(|machine| machine.commands.add_user_event());
        let completion = Self::new(session, CL_SUBMITTED, Some(epoch));
        completion.begin_blocking();
        session.post(Body::CreateUserEvent(CreateUserEvent { id: Some(completion.id) }))?;
        // It is tracked so that losing the session fails it, and wakes whoever waits for it.
        let tracked = completion.tracked(None, OnFinish::default());
        ensure(session.shell.update(|machine| machine.track(completion.id, tracked)).is_none(), LOST)?;
        Ok(completion)
    }

    /// A user event of a merged context. It does not depend on the session, which need only be one of that context's.
    pub fn of_user_alone(session: &Arc<Session>) -> Arc<Self> {
        Self::new(session, CL_SUBMITTED, Some(OWN_GATE))
    }

    pub fn is_of_user_alone(&self) -> bool {
        self.gate == Some(OWN_GATE)
    }

    /// Gives such an event its status.
    pub fn set_alone(&self, status: i32) -> ClResult {
        self.note_set()?;
        if status < CL_COMPLETE {
            self.note_cancelled();
        }
        self.advance(status, Vec::new());
        Ok(())
    }

    /// A user event can be set only once.
    fn note_set(&self) -> ClResult {
        ensure(!std::mem::replace(&mut self.details.lock().is_set, true), CL_INVALID_OPERATION)
    }

    pub fn note_cancelled(&self) {
        self.details.lock().is_cancelled = true;
    }

    pub fn is_cancelled(&self) -> bool {
        self.details.lock().is_cancelled
    }

    /// Call it after a command of the library's own has been enqueued, since a session that has stopped does not track it.
    pub fn fail_if_lost(&self) {
        if self.session.is_lost() {
            self.advance(LOST, Vec::new());
        }
    }

    /// What the session keeps until it has finished. A payload comes with the id of its queue.
    pub fn tracked(
        self: &Arc<Self>,
        payload: Option<(Id, Payload)>,
        on_finish: OnFinish,
    ) -> Tracked<Pending> {
        let transfer = payload.map(|(queue, payload)| Transfer::new(self.id, queue, payload));
        Tracked { data: Pending { status: self.clone(), on_finish }, transfer, gate: self.gate }
    }

    /// Gives a user event its status, which is sent at once.
    pub fn set_by_user(&self, status: i32) -> ClResult {
        ensure(!self.session.is_lost(), LOST)?;
        self.note_set()?;
        // It finishes here first, so that nothing that waited for it can be seen to finish before it.
        self.session.finish_locally(self.id, status);
        self.session.post(Body::SetUserEvent(SetUserEvent { id: Some(self.id), status }))?;
        self.session.flush();
        self.end_blocking();
        Ok(())
    }

    /// Makes a user event a blocker of the commands that come to wait for it.
    pub(super) fn begin_blocking(&self) {
        self.set_blockers(Blockers::of_user_event());
    }

    pub(super) fn end_blocking(&self) {
        self.blockers().note_all_set();
        self.session.shell.update(|machine| machine.commands.note_user_event_set());
    }

    pub fn blockers(&self) -> Blockers {
        self.details.lock().blockers.clone()
    }

    pub fn set_blockers(&self, blockers: Blockers) {
        self.details.lock().blockers = blockers;
    }

    /// Drops the callbacks of a user event that the program can no longer set. They would keep it, and its context.
    pub fn forget_watchers_if_unset(&self) {
        if !self.details.lock().is_set {
            self.forget_watchers();
        }
    }

    /// Notes that the program has released a user event, which it may never have set.
    pub fn abandon_by_user(&self) {
        let Details { is_set, is_waited_for, .. } = *self.details.lock();
        if is_set {
            return;
        }
        drop(self.session.shell.update(|machine| {
            if !is_waited_for {
                machine.commands.note_user_event_set();
            }
            machine.commands.remove(self.id)
        }));
    }

    /// Notes that it is in a command's wait list, and returns its `gate`.
    pub fn pass_on_gate(&self) -> Option<u64> {
        self.gate.inspect(|_| self.details.lock().is_waited_for = true)
    }

    /// Whether it may still be waiting for the program to set a user event.
    pub fn is_gated(&self) -> bool {
        match self.gate {
            Some(OWN_GATE) => !self.has_finished(),
            gate => gate.is_some_and(|epoch| epoch == self.session.user_epoch()),
        }
    }

    /// Notes that its end sets off something, such as a destructor's callback.
    pub fn note_visible_end(&self) {
        self.details.lock().has_visible_end = true;
    }

    /// Has the server report its end at once, even if nobody was waiting for that when it was enqueued.
    pub fn request_report(&self) {
        self.session.tell(Body::Await(Await { event: Some(self.id) }));
    }

    /// Keeps something alive until the command has finished.
    pub fn keep(&self, kept: impl Any + Send) {
        if self.session.keep(self.id, kept) {
            self.request_report();
        }
    }

    /// Notes that the program has released a command's event, so that only its queue waits for it.
    pub fn disown(&self) {
        if !self.has_finished() && !self.details.lock().has_visible_end {
            self.session.tell(Body::Disown(Disown { event: Some(self.id) }));
        }
    }

    pub fn status(&self) -> i32 {
        self.status.load(SeqCst)
    }

    pub fn has_finished(&self) -> bool {
        self.status() <= CL_COMPLETE
    }

    pub fn has_completed(&self) -> bool {
        self.status() == CL_COMPLETE
    }

    pub fn has_failed(&self) -> bool {
        self.status() < CL_COMPLETE
    }

    /// Profiling time `index`, counted from the one for being queued.
    pub fn time(&self, index: usize) -> Option<u64> {
        self.details.lock().times.get(index).copied()
    }

    /// Has `watcher` called once, on the callback thread, when the status reaches `wanted`.
    pub fn watch(&self, wanted: i32, watcher: Watcher) {
        self.details.lock().watchers.push((wanted, watcher));
        self.advance(CL_QUEUED, Vec::new());
    }
}

/// Has the courier run `job` once all of these have finished.
pub fn when_all_finished(mut all: Vec<Arc<Completion>>, job: Callback) {
    let Some(last) = all.pop() else { return COURIER.run(job) };
    let go_on = move || {
        while all.pop_if(|next| next.has_finished()).is_some() {}
        if all.is_empty() { job() } else { when_all_finished(all, job) }
    };
    last.details.lock().jobs.push(Box::new(go_on));
    last.advance(CL_QUEUED, Vec::new());
}

impl Status for Completion {
    fn advance(&self, status: i32, times: Vec<u64>) {
        let mut details = self.details.lock();
        if !self.has_finished() && status < self.status() {
            details.times = times;
            self.status.store(status, SeqCst);
        }
        let status = self.status();
        if status <= CL_COMPLETE {
            details.jobs.drain(..).for_each(|job| COURIER.run(job));
        }
        let mut due: Vec<_> = details.watchers.extract_if(.., |(wanted, _)| status <= *wanted).collect();
        due.sort_by_key(|(wanted, _)| -wanted);
        for (wanted, watcher) in due {
            callbacks::later(Box::new(move || watcher(if status < 0 { status } else { wanted })));
        }
    }

    fn is_blocked(&self) -> bool {
        self.details.lock().blockers.is_any_unset()
    }

    fn is_watched(&self) -> bool {
        !self.details.lock().watchers.is_empty()
    }

    fn forget_watchers(&self) {
        let watchers = std::mem::take(&mut self.details.lock().watchers);
        drop(watchers);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        // The worker forgets an event that completes by itself. It keeps any other, for wait lists, until it is released.
        if !self.has_completed() {
            self.session.release(self.id);
        }
    }
}
