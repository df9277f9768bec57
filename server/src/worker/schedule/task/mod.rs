//! One command of the client's, from its arrival to its end. It may take several of the driver's.

mod submit;

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use opencl_sys::*;
use telecl_proto::mirror::runs;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Done, Failure, Id, Pull, Running};
use telecl_proto::{ClResult, ensure};

use super::dependencies::Dependencies;
use super::profile::Profile;
use super::signal::{Signal, Stage};
use super::{HostQueue, Mirror, Shared, Ticket, Work, Written};
use crate::driver::{Event, Order, Transfer};

pub struct Task {
    pub work: Work,
    pub signal: Rc<Signal>,
    pub event: Option<Id>,
    dependencies: Dependencies,
    /// Its commands in the driver, oldest first.
    parts: VecDeque<Part>,
    written: Written,
    pulled: bool,
    has_begun: bool,
    is_timed: bool,
    is_unseen: bool,
    is_depended_on: bool,
    /// It is with the driver without an event, and must be given that of a later command.
    pub needs_cover: bool,
    load: usize,
    profile: Profile,
    reported_running: bool,
    done: Done,
}

struct Part {
    event: Rc<Event>,
    /// With the offset and length of its bytes in the whole.
    transfer: Option<(Transfer, usize, usize)>,
    armed: bool,
}

impl Task {
    pub fn new(queue: &HostQueue, work: Work, ticket: Ticket, dependencies: Dependencies) -> ClResult<Self> {
        let event = ticket.event;
        // Chunks and bytes are addressed by the event.
        ensure(event.is_some() || !(work.is_chunked() || matches!(work, Work::Read(..))), CL_INVALID_EVENT)?;
        let kinds = if let Work::Launch(call, _) = &work { call.indirect.kinds } else { 0 };
        let signal = Signal::of_command(queue.key, ticket.quiet);
        signal.has_failed_wait.set(dependencies.wait_list().any(|wait| wait.has_failed()));
        Ok(Self {
            written: Written { spans: ticket.writes, kinds },
            work,
            signal,
            event,
            dependencies,
            parts: VecDeque::new(),
            has_begun: false,
            is_timed: false,
            is_unseen: ticket.is_unseen,
            is_depended_on: false,
            needs_cover: false,
            pulled: false,
            load: 0,
            profile: Profile::default(),
            reported_running: false,
            done: Done { event, ..Done::default() },
        })
    }

    /// One that the client knows nothing of, and that others wait for.
    pub fn of_worker(queue: &HostQueue, work: Work) -> ClResult<Self> {
        let task = Self::new(queue, work, Ticket::default(), Dependencies::new(std::iter::empty()))?;
        Ok(Self { is_depended_on: true, ..task })
    }

    /// Has it come after these commands, whether or not they succeed.
    pub fn follow(&mut self, earlier: impl IntoIterator<Item = Rc<Signal>>) {
        self.dependencies.follow(earlier);
    }

    /// Whether nothing can happen to it until a dependency wakes it.
    pub fn is_blocked(&self) -> bool {
        self.is_held() && !self.signal.has_failed_wait.get() && !self.dependencies.are_submitted()
    }

    pub fn is_held(&self) -> bool {
        self.signal.stage() == Stage::Held
    }

    /// Whether its progress must wake the executor.
    pub fn is_awaited(&self) -> bool {
        (self.event.is_some() && !self.signal.quiet.get()) || self.is_depended_on || self.work.is_chunked()
    }

    pub fn is_running(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether it is with the driver and there is nothing more to do or to tell.
    pub fn is_forgettable(&self) -> bool {
        !self.is_held()
            && !self.is_running()
            && !self.needs_cover
            && self.event.is_none()
            && self.done.status == 0
    }

    /// Takes it on its arrival, and submits it if it `may_start` and is ready. An error refuses it whole.
    /// Returns whether the driver was given anything.
    pub fn admit(
        &mut self,
        queue: &HostQueue,
        may_start: bool,
        check: bool,
        shared: &mut Shared,
    ) -> ClResult<bool> {
        // A chunked transfer could fail halfway, with parts in the driver, so it starts from the line.
        let is_submitted = may_start && !self.work.is_chunked() && self.submit(queue, false, shared)?;
        match &self.work {
            Work::Launch(call, range) if check && self.is_held() => {
                call.check(&queue.driver.device, range)?
            }
            _ => {}
        }
        if let Some(event) = self.event {
            shared.events.insert(event, self.signal.clone());
        }
        Ok(is_submitted)
    }

    /// As `submit`, for one that has been admitted, so that an error fails it.
    pub fn submit_if_held(&mut self, queue: &HostQueue, is_next: bool, shared: &mut Shared) -> bool {
        self.is_held()
            && self.submit(queue, is_next, shared).unwrap_or_else(|code| {
                self.report_failure(queue, code, shared);
                true
            })
    }

    /// Gives the driver as much as is ready. `is_next` says that all that its queue puts before it has
    /// ended. Returns whether the driver was given anything.
    fn submit(&mut self, queue: &HostQueue, is_next: bool, shared: &mut Shared) -> ClResult<bool> {
        if self.signal.has_failed_wait.get() {
            self.give_up(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, shared);
            return Ok(false);
        }
        if !self.dependencies.are_submitted() {
            return Ok(false);
        }
        let before = self.parts.len();
        if before == 0 {
            self.profile.note_submitting();
        }
        if let Some(timer) = shared.timer.as_ref().filter(|_| !std::mem::replace(&mut self.is_timed, true)) {
            // The time that its queue spends waiting for other queues is no kernel's.
            for event in self.order(queue, false).events() {
                timer.follow(queue.id, event.probe()?, false);
            }
        }
        let is_due = is_next && self.dependencies.have_ended();
        let whole = match &self.work {
            Work::Upload(_, true) | Work::Download(_, true) if !self.pulled => {
                // Earlier reads may be filling the host memory that this transfer uses.
                if is_due {
                    self.pulled = true;
                    shared.news.push(Body::Pull(Pull { event: self.event }), false);
                }
                false
            }
            Work::Download(_, true) if !self.signal.fetched.get() => false,
            Work::Download(download, _) if download.must_wait() && !is_due => false,
            Work::Download(..) => self.submit_download(queue, is_due, shared)?,
            Work::Upload(..) => self.submit_upload(queue, shared)?,
            _ => self.submit_single(queue, shared).map(|()| true)?,
        };
        if self.is_running() {
            self.add_load(queue.unfenced.take(), shared);
        }
        if whole {
            self.mark_submitted(shared);
        }
        Ok(whole || self.parts.len() > before)
    }

    /// Submits no more of it. It ends with `status` once its parts in the driver have.
    pub fn give_up(&mut self, status: i32, shared: &mut Shared) {
        self.done.status = status;
        self.dependencies.drop_held_waits();
        if let (Work::Upload(..), Some(transfer)) = (&self.work, self.event) {
            shared.bulk.abandon(transfer);
        }
        self.mark_submitted(shared);
    }

    fn mark_submitted(&mut self, shared: &mut Shared) {
        let events = self.parts.iter().map(|part| part.event.clone()).collect();
        self.signal.submit(self.done.status, events, &mut shared.woken);
        shared.moved = true;
    }

    /// Notes what it costs to keep, and when it arrived if the driver is not going to know.
    pub fn wait_in_line(&mut self, queue: &HostQueue, shared: &mut Shared) {
        shared.tasks += 1;
        self.dependencies.subscribe(&self.signal);
        let entries = self.dependencies.wait_list().count() + self.written.spans.len();
        self.add_load((self.work.inline_bytes() + 16 * entries) / 1024, shared);
        if self.is_held() && self.is_profiled(queue) {
            self.profile.note_held(queue);
        }
    }

    fn is_profiled(&self, queue: &HostQueue) -> bool {
        self.event.is_some() && queue.flags & CL_QUEUE_PROFILING_ENABLE != 0
    }

    fn add_load(&mut self, load: usize, shared: &mut Shared) {
        self.load += load;
        shared.load += load;
    }

    fn order(&self, queue: &HostQueue, with_event: bool) -> Order {
        let unordered = |signal: &&Rc<Signal>| !(queue.is_in_order() && signal.queue == Some(queue.key));
        Order::new(
            self.dependencies.unfinished().filter(unordered).flat_map(|signal| signal.events()).collect(),
            with_event,
        )
    }

    /// The earliest of its events in the driver.
    pub fn first_event(&self) -> Option<Rc<Event>> {
        self.parts.front().map(|part| part.event.clone())
    }

    /// Has it end when a later command of its queue does.
    pub fn cover(&mut self, event: Option<Rc<Event>>) {
        self.needs_cover = false;
        self.parts.extend(event.map(|event| Part { event, transfer: None, armed: false }));
    }

    /// Deals with the parts that the driver has finished. If that was all, it ends the whole and returns true.
    pub fn reap(&mut self, queue: &HostQueue, shared: &mut Shared) -> bool {
        while let Some(status) =
            self.parts.front().map(|part| part.event.status()).filter(|&status| status <= CL_COMPLETE)
            && let Some(part) = self.parts.pop_front()
        {
            shared.moved = true;
            if status < 0 && self.done.status == 0 {
                self.report_failure(queue, status, shared);
            }
            if self.is_profiled(queue) {
                self.profile.add_part(part.event.times());
            }
            if let Some((mut transfer, offset, len)) = part.transfer
                && let Some(host) = transfer.reclaim()
            {
                self.deliver(offset, len, host, shared);
            }
        }
        let has_left = if let Work::Download(download, _) = &self.work { download.has_left() } else { true };
        let has_ended = !self.is_held() && !self.is_running() && has_left && self.dependencies.have_ended();
        if has_ended {
            self.end(queue, shared);
        }
        has_ended
    }

    /// Fails it in a way that the program must hear of, even if it has no event.
    pub fn report_failure(&mut self, queue: &HostQueue, code: i32, shared: &mut Shared) {
        queue.driver.device.meter.count_error();
        shared.news.push(Body::Failure(Failure { queue: Some(queue.id), code }), false);
        self.give_up(code, shared);
    }

    fn end(&mut self, queue: &HostQueue, shared: &mut Shared) {
        self.signal.end(self.done.status, &mut shared.woken);
        self.settle_mirror();
        shared.news.note_written(std::mem::take(&mut self.written));
        self.done.times = self.profile.finish(queue);
        shared.tasks -= 1;
        shared.load -= self.load;
        shared.moved = true;
        if let Some(event) = self.event {
            // The client may have released the id, and given it to another event.
            if let Entry::Occupied(entry) = shared.events.entry(event)
                && self.done.status == CL_COMPLETE
                && Rc::ptr_eq(entry.get(), &self.signal)
            {
                entry.remove();
            }
            shared.news.push(Body::Done(std::mem::take(&mut self.done)), self.signal.quiet.get());
        }
    }

    /// Brings the record of what the client has up to date. This waits for the end, so that it follows
    /// the order of `Done`s.
    fn settle_mirror(&mut self) {
        match &self.work {
            work if self.done.status < 0 => work.mirror().into_iter().for_each(Mirror::forget),
            Work::Download(download, _) => self.done.chunks = download.complete(),
            Work::Read(_, Some(mirror)) => {
                let (sieve, whole) = (mirror.sieve(), std::mem::take(&mut self.done.data));
                let changes = sieve.changes(0, &whole);
                sieve.commit();
                self.done.runs = runs::encode(&changes);
                self.done.data =
                    changes.into_iter().map(|run| &whole[run]).collect::<Vec<_>>().concat().into();
            }
            _ => {}
        }
    }

    pub fn note_started(&mut self, shared: &mut Shared) {
        let started = || self.parts.front().is_some_and(|part| part.event.status() == CL_RUNNING);
        if self.is_awaited() && !self.reported_running && started() {
            self.reported_running = true;
            shared.news.push(Body::Running(Running { event: self.event }), false);
        }
    }

    /// Whether it is running, and `arm` has not been called for its oldest part.
    pub fn is_unarmed(&self) -> bool {
        self.parts.front().is_some_and(|part| !part.armed)
    }

    /// Has the driver call `wake` when its oldest part ends.
    pub fn arm(&mut self, wake: impl FnOnce() + Send + 'static) {
        if let Some(part) = self.parts.front_mut().filter(|part| !part.armed) {
            // Without the callback, the executor's clock still finds it.
            part.armed = part.event.when_done(wake).is_ok();
        }
    }
}

impl Part {
    fn plain(event: Event) -> Self {
        Self { event: event.into(), transfer: None, armed: false }
    }

    fn moving(transfer: Transfer, offset: usize, len: usize) -> Self {
        Self { event: transfer.event.clone(), transfer: Some((transfer, offset, len)), armed: false }
    }
}
