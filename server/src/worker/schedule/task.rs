//! One command of the client's, from its arrival until it finishes. It may take several of the driver's commands.

mod rest;
mod turns;
mod verdict;

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use opencl_sys::*;
use telecl_proto::mirror::runs;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Failure, Id, Marker, Pull, ReplayStep, Running, Span};
use telecl_proto::{ClResult, blocks, ensure};

use super::call::Call;
use super::dependencies::Dependencies;
use super::driver::{DriverEvent, DriverLaunch, DriverQueue, DriverTransfer, Timed};
use super::event::EventState;
use super::held::{Kept, Original};
use super::mirror::Mirror;
use super::part::{Part, Parts};
use super::pending_notices::{Urgency, Written};
use super::profile::Profile;
use super::queue::CommandQueue;
use super::rules::{self, CommandFacts, Direction, EventNeed, Observer, TransferFacts, TransferStep};
use super::session_state::SessionState;
use super::submit;
use super::turn::Turn;
use super::work::{Answer, Work};
use crate::driver::{EventArgs, HostMemory};
use crate::worker::bulk::Priority;

/// What the client has said of a command besides its work.
#[derive(Default)]
pub struct EnqueueArgs {
    /// With an event, the client gets a `Done` notice.
    pub event: Option<Id>,
    pub urgency: Urgency,
    pub wait_for: Vec<Id>,
    /// The twinned memory that the command may write.
    pub writes: Vec<Span>,
    pub observer: Observer,
    /// Whether the client waits to hear if the command is accepted. A launch that has to be held is then checked
    /// as far as it can be without submitting it.
    pub needs_reply: bool,
    /// The call that the schedule itself is to answer, unless it refuses the command at once. If the command waits
    /// only for the session's turn, the answer waits too, and so is the driver's own verdict.
    pub call: Option<u64>,
    pub original: Option<Box<Original>>,
    /// How long earlier workers have held it.
    pub held: Duration,
    pub step: ReplayStep,
    /// The steps of one replay share this. It is the status of the first that has failed.
    pub replay_status: Option<Rc<Cell<i32>>>,
}

/// A task only moves down this list, and may skip states. It finishes, and leaves its queue, once it is
/// `Submitted` and its parts and its dependencies have finished.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum State {
    /// It waits for a user event, for a command that the driver does not have yet, for room in the driver, or for the
    /// session's turn.
    Blocked,
    /// The driver has all of its dependencies. Only a transfer in chunks stays here, until its bytes may travel.
    Ready,
    /// It is a deferred transfer, and the client has been sent its `Pull`.
    Pulled,
    /// It is a transfer in chunks, and the driver has been given some of them.
    Streaming,
    /// The driver has all of it, without an event. It borrows a later command's event when its queue is flushed.
    NeedsEvent,
    /// The driver has all of it, or it has failed and the driver gets no more of it.
    Submitted,
}

pub struct Task<Q: DriverQueue> {
    pub work: Work<Q>,
    pub event: Rc<EventState<Q::Event>>,
    state: State,
    observer: Observer,
    step: ReplayStep,
    replay_status: Option<Rc<Cell<i32>>>,
    dependencies: Dependencies<Q::Event>,
    parts: Parts<Q>,
    written: Written,
    /// Its share of [`SessionState::load`].
    load: usize,
    /// Its share of its queue's `in_driver`: itself, and the commands without an event that came just before it.
    commands: usize,
    profile: Profile,
    /// The `Running` notice is sent at most once, in any state that has a part in the driver.
    is_reported_running: bool,
    /// Its notice, as far as it is known. It has the id of the client's event, if there is one.
    done: Done,
    /// See [`EnqueueArgs::call`]. It is taken when it is answered.
    call: Option<Call>,
    pub kept: Option<Box<Kept<Q::Event>>>,
}

impl<Q: DriverQueue> Task<Q> {
    pub fn new(
        queue: &CommandQueue<Q>,
        work: Work<Q>,
        args: EnqueueArgs,
        dependencies: Dependencies<Q::Event>,
    ) -> ClResult<Self> {
        // The event's id tells which transfer a chunk, or the bytes of a small read, belong to.
        let needs_id = work.is_chunked() || matches!(work, Work::Read { .. });
        ensure(args.event.is_some() || !needs_id, CL_INVALID_EVENT)?;
        let kinds = if let Work::Launch(launch) = &work { launch.indirect_kinds() } else { 0 };
        let event = EventState::of_command(queue.key, args.urgency);
        event.has_failed_wait.set(dependencies.have_failed());
        Ok(Self {
            work,
            event,
            state: State::Blocked,
            observer: args.observer,
            step: args.step,
            replay_status: args.replay_status,
            dependencies,
            parts: Parts::new(),
            written: Written { spans: args.writes, kinds },
            load: 0,
            commands: 0,
            profile: Profile::after(args.held),
            is_reported_running: false,
            done: Done { event: args.event, ..Done::default() },
            call: args.call.map(|number| Call::new(number, queue.driver.host_time())),
            kept: None,
        })
    }

    /// A command that the client knows nothing of, and that others wait for.
    pub fn of_worker(queue: &CommandQueue<Q>, work: Work<Q>) -> ClResult<Self> {
        let args = EnqueueArgs { observer: Observer::Worker, ..EnqueueArgs::default() };
        Self::new(queue, work, args, Dependencies::new(std::iter::empty()))
    }

    /// Has it come after these commands, whether or not they succeed.
    pub fn follow(&mut self, earlier: impl IntoIterator<Item = Rc<EventState<Q::Event>>>) {
        self.dependencies.follow(earlier);
    }

    /// Whether nothing can happen to it until a dependency wakes it.
    pub fn is_blocked(&self) -> bool {
        self.state == State::Blocked
            && !self.event.has_failed_wait.get()
            && !self.dependencies.are_submitted()
    }

    /// Whether it has not begun, although nothing that it depends on holds it back.
    pub fn could_begin(&self) -> bool {
        self.state == State::Blocked && !self.is_blocked()
    }

    /// Whether the driver has yet to be given some of it.
    pub fn is_held(&self) -> bool {
        self.state < State::NeedsEvent
    }

    pub fn needs_event(&self) -> bool {
        self.state == State::NeedsEvent
    }

    /// Whether its progress must wake the executor.
    pub fn is_awaited(&self) -> bool {
        (self.done.event.is_some() && self.event.urgency.get() == Urgency::Awaited)
            || self.observer == Observer::Worker
            || self.work.is_chunked()
    }

    /// Whether the worker is waiting for an event of the driver's on its behalf.
    pub fn is_running(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether it is with the driver, and there is nothing more to do or to tell.
    pub fn is_forgettable(&self) -> bool {
        self.state == State::Submitted
            && !self.is_running()
            && self.done.event.is_none()
            && self.done.status == 0
    }

    /// Takes it on its arrival, and submits it if it `may_start` and is ready. An error refuses it whole.
    /// Returns whether the driver was given anything.
    pub fn admit(
        &mut self,
        queue: &CommandQueue<Q>,
        may_start: bool,
        needs_reply: bool,
        session: &mut SessionState<Q::Event>,
    ) -> ClResult<bool> {
        // A transfer in chunks could fail halfway, with parts in the driver, so it starts only in the next pass.
        let may_start = may_start && !self.work.is_chunked();
        let submitted = if may_start { self.submit(queue, false, session) } else { Ok(false) };
        let is_submitted = submitted
            .inspect_err(|_| _ = self.done.ends_patches && session.turn.step(Turn::Running, Turn::Free))?;
        match &self.work {
            Work::Launch(launch) if needs_reply && self.is_held() => queue.driver.check(launch)?,
            _ => {}
        }
        if let Some(id) = self.done.event {
            session.events.insert(id, self.event.clone());
        }
        self.answer_unless(may_start && self.waits_for_access(queue), session);
        Ok(is_submitted)
    }

    /// Does as `submit` for a task that has been admitted, so that an error fails it.
    pub fn submit_if_held(
        &mut self,
        queue: &CommandQueue<Q>,
        is_next: bool,
        session: &mut SessionState<Q::Event>,
    ) -> bool {
        let is_submitted = self.is_held()
            && self.submit(queue, is_next, session).unwrap_or_else(|code| {
                match self.call.take() {
                    Some(call) => self.refuse(queue, call, code, session),
                    None => self.report_failure(queue, code, session),
                }
                true
            });
        self.answer_unless(self.waits_for_access(queue), session);
        is_submitted
    }

    /// Gives the driver as much as is ready. `is_next` says that all that its queue puts before it has
    /// finished. Returns whether the driver was given anything.
    fn submit(
        &mut self,
        queue: &CommandQueue<Q>,
        is_next: bool,
        session: &mut SessionState<Q::Event>,
    ) -> ClResult<bool> {
        if self.event.has_failed_wait.get() {
            self.give_up(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, session);
            return Ok(false);
        }
        if let Some(status @ ..0) = self.replay_status.as_deref().map(Cell::get) {
            self.give_up(status, session);
            return Ok(false);
        }
        if !self.dependencies.are_submitted() || (self.state == State::Blocked && queue.is_deep()) {
            return Ok(false);
        }
        if self.work.occupies_device() && !queue.has_access(self.call.is_some()) {
            return Ok(false);
        }
        if self.state == State::Blocked && !self.take_turn(session) {
            return Ok(false);
        }
        let before = self.parts.len();
        if before == 0 {
            self.profile.note_submitting(queue);
        }
        if self.state == State::Blocked {
            self.state = State::Ready;
            if queue.driver.has_time_limit() {
                self.wait_list(queue)
                    .iter()
                    .try_for_each(|event| queue.driver.time(event, Timed::Dependency))?;
            }
        }
        let is_due = is_next && self.dependencies.have_finished();
        self.state = match self.transfer_step(is_due) {
            None => self.submit_whole(queue, session)?,
            Some(TransferStep::Wait) => self.state,
            Some(TransferStep::Pull) => {
                session.notices.push(Body::Pull(Pull { event: self.done.event }), Urgency::Awaited);
                State::Pulled
            }
            Some(TransferStep::Submit) => self.submit_chunks(queue, is_due, session)?,
        };
        queue.note_submitted(
            self.work.occupies_device(),
            self.parts.range(before..).last().map(|part| &part.event),
        );
        if self.is_running() {
            let commands = queue.since_event.take();
            self.add_load(commands, session);
            self.commands += commands;
            if let Some(pace) = queue.pace.get().filter(|_| queue.in_driver.get() == 0) {
                pace.note_started(queue.driver.host_time());
            }
            queue.in_driver.update(|count| count + commands);
        }
        if !self.is_held() {
            self.wake_dependents(session);
        }
        Ok(!self.is_held() || self.parts.len() > before)
    }

    /// What it does next, if it is a transfer in chunks.
    fn transfer_step(&self, is_due: bool) -> Option<TransferStep> {
        let (start, direction) = match &self.work {
            Work::Upload(upload) => (upload.start, Direction::Write),
            Work::Download(download) => {
                let (is_fetched, lacks_page_list) = (self.event.is_fetched.get(), download.lacks_page_list());
                (download.start, Direction::Read { is_fetched, lacks_page_list })
            }
            _ => return None,
        };
        let is_pulled = self.state >= State::Pulled;
        Some(rules::transfer_step(TransferFacts { start, direction, is_pulled, is_due }))
    }

    /// Submits work that is not in chunks, and returns the next state.
    fn submit_whole(&mut self, queue: &CommandQueue<Q>, session: &SessionState<Q::Event>) -> ClResult<State> {
        // A marker that waited for the earlier commands' events would be as late as those can be.
        if matches!(self.work, Work::Marker(Marker { after_all: true, barrier: true }))
            && !queue.is_in_order()
            && !self.is_profiled(queue)
            && let Some(fence) = queue.driver.fence()
        {
            self.parts.push_back(Part::of_event(fence));
            return Ok(State::Submitted);
        }
        let is_tracked = self.done.event.is_some()
            || self.dependencies.wait_list().next().is_some()
            || !self.written.is_empty()
            || self.work.uses_svm();
        let need = rules::event_need(
            CommandFacts { kind: self.work.kind(), observer: self.observer, is_tracked },
            queue.facts(),
        );
        let args = EventArgs { wait_list: &self.wait_list(queue), with_event: need == EventNeed::Own };
        if self.step != ReplayStep::None && submit::slices(&self.work, queue, args, &mut self.parts)? {
            return Ok(State::Submitted);
        }
        submit::whole(&self.work, queue, args, &session.bulk, &mut self.parts)?;
        Ok(if need == EventNeed::Borrowed { State::NeedsEvent } else { State::Submitted })
    }

    /// Submits the chunks that have arrived or have a slot, and returns the next state.
    fn submit_chunks(
        &mut self,
        queue: &CommandQueue<Q>,
        is_due: bool,
        session: &SessionState<Q::Event>,
    ) -> ClResult<State> {
        let args = EventArgs { wait_list: &self.wait_list(queue), with_event: true };
        let (driver, bulk, parts) = (&queue.driver, &*session.bulk, &mut self.parts);
        let is_whole = match (&mut self.work, self.done.event) {
            (Work::Upload(upload), Some(id)) => submit::upload((upload, id), driver, args, bulk, parts)?,
            (Work::Download(download), Some(id)) => {
                let priority = if is_due { Priority::Due } else { Priority::Ahead };
                submit::download((download, id), driver, args, (bulk, priority), parts)?
            }
            _ => return Err(CL_INVALID_OPERATION),
        };
        let has_begun = self.state == State::Streaming || self.is_running();
        if !is_whole {
            return Ok(if has_begun { State::Streaming } else { self.state });
        }
        // A read that finds nothing to send still needs its profiling times.
        if !has_begun && queue.is_profiling() && matches!(self.work, Work::Download(_)) {
            self.parts.extend(driver.marker(args)?.map(Part::of_event));
        }
        Ok(State::Submitted)
    }

    /// The driver's events that it must be told to wait for.
    fn wait_list(&self, queue: &CommandQueue<Q>) -> Vec<Rc<Q::Event>> {
        self.dependencies
            .unfinished()
            .filter(|other| {
                rules::is_in_drivers_wait_list(queue.is_in_order(), other.queue == Some(queue.key))
            })
            .flat_map(|other| other.driver_events())
            .collect()
    }

    /// Submits no more of it. It finishes with `status` once its parts in the driver have.
    fn give_up(&mut self, status: i32, session: &mut SessionState<Q::Event>) {
        (self.state, self.done.status) = (State::Submitted, status);
        self.replay_status.iter().for_each(|shared| shared.set(status));
        self.dependencies.drop_held_waits();
        if let (Work::Upload(_), Some(transfer)) = (&self.work, self.done.event) {
            session.bulk.abandon(transfer);
        }
        self.wake_dependents(session);
    }

    /// Lets the commands that wait for it be submitted, with its parts in their wait lists.
    fn wake_dependents(&mut self, session: &mut SessionState<Q::Event>) {
        let events = self.parts.iter().map(|part| part.event.clone()).collect();
        self.event.submit(self.done.status, events, &mut session.woken);
        session.moved = true;
    }

    /// Notes that it joins its queue's backlog: what it costs to keep, and when it arrived if it is held.
    pub fn note_kept(&mut self, queue: &CommandQueue<Q>, session: &mut SessionState<Q::Event>) {
        session.tasks += 1;
        self.dependencies.subscribe(&self.event);
        let entries = self.dependencies.wait_list().count() + self.written.spans.len();
        self.add_load((self.work.inline_bytes() + 16 * entries) / 1024, session);
        // It would count if the driver had room for it.
        if self.is_held() && queue.is_gpu && queue.in_driver.get() > 0 {
            self.add_load(1, session);
        }
        if self.is_held() && self.is_profiled(queue) {
            self.profile.note_held(queue);
        }
    }

    fn is_profiled(&self, queue: &CommandQueue<Q>) -> bool {
        self.done.event.is_some() && queue.is_profiling()
    }

    fn add_load(&mut self, load: usize, session: &mut SessionState<Q::Event>) {
        self.load += load;
        session.load += load;
    }

    /// The earliest of its events in the driver.
    pub fn first_event(&self) -> Option<Rc<Q::Event>> {
        self.parts.front().map(|part| part.event.clone())
    }

    /// Has it finish when a later command of its queue does.
    pub fn borrow_event(&mut self, event: Option<Rc<Q::Event>>) {
        self.state = State::Submitted;
        self.parts.extend(event.map(Part::of_event));
    }

    /// Whether a fence can show that it has finished. Profiling times and a transfer's bytes need its own events.
    pub fn takes_fence(&self, queue: &CommandQueue<Q>) -> bool {
        !self.is_held()
            && self.is_running()
            && self.parts.iter().all(|part| part.transfer.is_none())
            && (!self.is_profiled(queue) || matches!(self.work, Work::Finish))
    }

    /// Notes that a fence behind it has completed.
    pub fn note_overtaken(&mut self, queue: &CommandQueue<Q>) {
        if self.takes_fence(queue) {
            self.parts.iter_mut().for_each(|part| part.is_overtaken = true);
        }
    }

    /// Deals with the parts that the driver has finished. If nothing is left, it finishes and returns true.
    pub fn reap(&mut self, queue: &CommandQueue<Q>, session: &mut SessionState<Q::Event>) -> bool {
        while let Some(status) = self.parts.front().map(Part::status).filter(|&status| status <= CL_COMPLETE)
            && let Some(part) = self.parts.pop_front()
        {
            session.moved = true;
            if status < 0 && self.done.status == 0 {
                self.report_failure(queue, status, session);
            }
            if self.is_profiled(queue) {
                self.profile.add_part(part.event.times());
            }
            if let Some(mut transfer) = part.transfer
                && let Some(memory) = transfer.reclaim()
            {
                self.deliver(part.bytes, memory, session);
            }
        }
        let is_sent = if let Work::Download(download) = &mut self.work { download.is_sent() } else { true };
        let is_finished =
            !self.is_held() && !self.is_running() && is_sent && self.dependencies.have_finished();
        if is_finished {
            self.finish(queue, session);
        }
        is_finished
    }

    /// Puts bytes that the driver has read on their way to the client.
    fn deliver(&mut self, bytes: Range<usize>, memory: HostMemory, session: &SessionState<Q::Event>) {
        match &mut self.work {
            _ if self.done.status < 0 => {}
            Work::Read { answer: Answer::Digests, .. } => {
                self.done.data = blocks::digests(memory.bytes().slice(bytes))
            }
            Work::Read { .. } => self.done.data = memory.to_bytes(bytes.len()),
            Work::Download(download) => download.send(&session.bulk, bytes, memory),
            _ => {}
        }
    }

    /// Fails it in a way that the program must hear of, even if it has no event.
    pub fn report_failure(
        &mut self,
        queue: &CommandQueue<Q>,
        code: i32,
        session: &mut SessionState<Q::Event>,
    ) {
        queue.driver.meter().count_error();
        session.notices.push(Body::Failure(Failure { queue: Some(queue.id), code }), Urgency::Awaited);
        self.give_up(code, session);
    }

    fn finish(&mut self, queue: &CommandQueue<Q>, session: &mut SessionState<Q::Event>) {
        self.event.finish(self.done.status, &mut session.woken);
        self.update_mirror();
        if self.done.ends_patches {
            session.turn = Turn::Finished;
            session.notices.request_report();
        }
        // One that has failed before its turn has written nothing.
        if self.done.ends_patches || session.turn == Turn::Unused {
            session.notices.note_written(std::mem::take(&mut self.written));
        }
        self.done.times = self.profile.finish(queue);
        session.tasks -= 1;
        session.load -= self.load;
        queue.in_driver.update(|count| count - self.commands);
        if let Some(pace) = queue.pace.get().filter(|_| self.commands > 0) {
            pace.note_finished(self.commands, queue.driver.host_time());
        }
        session.moved = true;
        if let Some(id) = self.done.event {
            let is_reported = self.step != ReplayStep::Earlier;
            // The client may have released the id, and given it to another event.
            if let Entry::Occupied(entry) = session.events.entry(id)
                && (self.done.status == CL_COMPLETE || !is_reported)
                && Rc::ptr_eq(entry.get(), &self.event)
            {
                entry.remove();
            }
            if is_reported {
                session.notices.push(Body::Done(std::mem::take(&mut self.done)), self.event.urgency.get());
            }
        }
    }

    /// Brings the record of the client's copy up to date. This is done only when the command finishes, so that the
    /// record changes in the order of the `Done` notices, as the client's copy does.
    fn update_mirror(&mut self) {
        match &self.work {
            work if self.done.status < 0 => work.mirror().into_iter().for_each(Mirror::forget),
            Work::Download(download) => self.done.chunks = download.complete(),
            Work::Read { answer: Answer::Changes(mirror), .. } => {
                let (diff, whole) = (mirror.diff(), std::mem::take(&mut self.done.data));
                let changes = diff.changes(0, &whole);
                diff.commit();
                self.done.runs = runs::encode(&changes);
                self.done.data =
                    changes.into_iter().map(|run| &whole[run]).collect::<Vec<_>>().concat().into();
            }
            _ => {}
        }
    }

    /// Tells the client if the device has started it.
    pub fn note_started(&mut self, session: &mut SessionState<Q::Event>) {
        let started = || self.parts.front().is_some_and(|part| part.event.status() == CL_RUNNING);
        if self.is_awaited() && !self.is_reported_running && started() {
            self.is_reported_running = true;
            session.notices.push(Body::Running(Running { event: self.done.event }), Urgency::Awaited);
        }
    }

    /// Whether it is running, and its oldest part has no callback yet.
    pub fn lacks_callback(&self) -> bool {
        self.parts.front().is_some_and(|part| !part.has_callback)
    }

    /// Has the driver call `callback` when its oldest part finishes.
    pub fn request_callback(&mut self, callback: impl FnOnce() + Send + 'static) {
        if let Some(part) = self.parts.front_mut().filter(|part| !part.has_callback) {
            // If the driver refuses, the executor still finds the part finished after its next timed sleep.
            part.has_callback = part.event.when_finished(callback).is_ok();
        }
    }
}
