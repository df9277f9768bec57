//! What the rest of the library asks of a session.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use prost::Message;
use telecl_proto::limits::PAYLOAD_BYTES;
use telecl_proto::link::lane::Speed;
use telecl_proto::mirror::Twin;
use telecl_proto::packed_launch::PlainCommand;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::place::Memory;
use telecl_proto::v1::{CreateWindow, Enqueue, Id, Place, Release, Reply, reply};
use telecl_proto::{ClResult, check, ensure};

use super::lanes;
use super::machine::{Direction, LOST, Machine, RequestId, Tracked};
use super::pending::{self, Pending};
use super::shell::{Listener, Shell};
use super::windows::Windows;
use crate::host::{HostRegion, Pages};
use crate::{guest, stats};

pub struct Session {
    pub(super) shell: Arc<Shell>,
    /// `TELECL_SYNC`: every command waits for the server's verdict.
    pub is_synchronous: bool,
    /// Whether it takes checkpoints. Its commands must then say all that they do, whatever their worker has seen before.
    pub keeps_log: bool,
    /// How many predicted commands the worker has yet to confirm.
    pub(super) unconfirmed: AtomicUsize,
    /// Each proxy that has not been set has a clone of this.
    pub(super) proxies: Arc<()>,
}

/// What the call that enqueues a command waits for next.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitsFor {
    Nothing,
    /// The server's verdict on the command.
    Acceptance,
    End,
}

/// Whether the server has accepted a command. Finding that out may take a wait, so it is left until no lock is held.
#[must_use]
pub struct Accepted(ClResult<Option<RequestId>>);

impl Session {
    fn machine<T>(&self, call: impl FnOnce(&mut Machine<Pending>) -> T) -> T {
        self.shell.update(call)
    }

    pub fn is_lost(&self) -> bool {
        !self.shell.is_open()
    }

    /// Its server, for messages.
    pub fn name(&self) -> String {
        self.shell.name()
    }

    /// Servers of release 0.1.0 do not.
    pub fn takes_packed_launches(&self) -> bool {
        self.shell.takes_packed_launches.load(Relaxed)
    }

    // ---- Sending commands

    /// Adds a command to the batch. It waits only if the program is far ahead of the server, or `TELECL_SYNC` says so.
    pub fn post(&self, body: Body) -> ClResult {
        self.post_or_call(body, false)
    }

    /// As `post`, but if it `needs_reply`, it returns the server's own verdict.
    pub fn post_or_call(&self, body: Body, needs_reply: bool) -> ClResult {
        if needs_reply || self.is_synchronous {
            return self.call(body).map(drop);
        }
        self.make_room(&body)?;
        self.machine(|machine| machine.post(body))
    }

    /// Posts a command that cannot fail. It never waits, so a destructor may call it on any thread.
    pub fn tell(&self, body: Body) {
        // A lost session has forgotten everything.
        let _ = self.machine(|machine| machine.post(body));
    }

    /// Tells the server to forget an object.
    pub fn release(&self, id: Id) {
        self.tell(Body::Release(Release { id: Some(id) }));
    }

    /// Sends a command, and waits for what it gives.
    pub fn call(&self, body: Body) -> ClResult<Option<reply::Value>> {
        let reply = self.exchange(body)?;
        check(reply.code).map(|()| reply.value)
    }

    /// As `call`, for a reply that has a value even with an error.
    pub fn exchange(&self, body: Body) -> ClResult<Reply> {
        self.make_room(&body)?;
        self.await_reply(self.machine(|machine| machine.request(body))?)
    }

    /// Adds an `Enqueue` to the batch without waiting, so that a caller can do so under its own lock. Call
    /// `wait_for_room` before, and `await_acceptance` after. A command that has an event must be `tracked`.
    pub fn enqueue(
        &self,
        command: Enqueue,
        tracked: Option<Tracked<Pending>>,
        waits_for: WaitsFor,
    ) -> Accepted {
        if tracked.iter().flat_map(|tracked| &tracked.transfer).any(|transfer| !transfer.is_small_read()) {
            self.start_lanes();
        }
        if self.keeps_log {
            tracked
                .iter()
                .flat_map(|tracked| &tracked.transfer)
                .for_each(|transfer| transfer.prepare_for_log());
        }
        // If the session has stopped, the command is dropped only after the lock.
        let mut refused = None;
        let is_window =
            |place: Option<Place>| matches!(place.and_then(|it| it.memory), Some(Memory::Window(_)));
        let has_window =
            matches!(&command.work, Some(Work::Copy(copy)) if is_window(copy.from) || is_window(copy.to));
        let accepted = Accepted(self.machine(|machine| {
            refused = command.event.zip(tracked).and_then(|(event, tracked)| machine.track(event, tracked));
            let body = Body::Enqueue(command);
            let posted = match waits_for {
                WaitsFor::Acceptance => machine.request(body).map(Some),
                WaitsFor::Nothing | WaitsFor::End => machine.post(body).map(|()| None),
            };
            if waits_for == WaitsFor::Nothing {
                machine.offer(Instant::now())
            } else {
                machine.expect_flush(Instant::now())
            }
            posted
        }));
        if has_window {
            self.shell.with_windows(Windows::give_back);
        }
        accepted
    }

    /// Does as `enqueue` for a launch that is not tracked and that nobody waits for.
    pub fn enqueue_plain_launch(&self, command: PlainCommand) -> ClResult {
        self.machine(|machine| machine.post_plain_launch(command, Instant::now()))
    }

    pub fn takes_recordings(&self) -> bool {
        self.shell.worker().takes_recordings
    }

    pub fn flush(&self) {
        self.machine(Machine::flush);
    }

    // ---- Waiting

    /// Sends the batch and waits until `is_done`, which must change only with what the server sends, or with `finish_locally`.
    pub fn wait(&self, is_done: impl Fn() -> bool) -> ClResult {
        if is_done() { Ok(()) } else { self.wait_for_reply(is_done) }
    }

    /// As `wait`, for something that the caller has just posted. It counts as a round trip even if the background
    /// thread has been quick enough to fetch the answer already.
    pub fn wait_for_reply(&self, is_done: impl Fn() -> bool) -> ClResult {
        stats::add(|cost| cost.round_trips += 1);
        self.shell.wait(&is_done);
        ensure(is_done(), LOST)
    }

    /// As `wait`, while the device has plenty to do, so that the wait is not counted as a round trip. The program has not
    /// asked to wait, and may be the reader of its own stdout, so this gives up while output is unwritten.
    pub fn wait_for_device(&self, is_done: impl Fn() -> bool) {
        let is_done = || is_done() || self.shell.state.lock().machine.has_unwritten_output();
        if !is_done() {
            self.shell.wait(is_done);
        }
    }

    /// Notes that the session uses a device other than a CPU, so that waiting takes no core from the device.
    pub fn note_gpu(&self) {
        self.shell.has_gpu.store(true, Relaxed);
    }

    /// Whether a queue has been made on a device other than a CPU.
    pub fn has_gpu(&self) -> bool {
        self.shell.has_gpu.load(Relaxed)
    }

    pub fn wait_for_room(&self) -> ClResult {
        self.wait(|| self.shell.has_room())
    }

    fn make_room(&self, body: &Body) -> ClResult {
        if body.encoded_len() > PAYLOAD_BYTES {
            guest::warn(format_args!(
                "a program with its headers may be {} MiB at most",
                PAYLOAD_BYTES >> 20
            ));
            return Err(CL_OUT_OF_HOST_MEMORY);
        }
        self.wait_for_room()
    }

    pub fn await_acceptance(&self, Accepted(posted): Accepted) -> ClResult {
        // A call that reports the loss of the session returns only once all earlier events have failed too.
        let request = posted.inspect_err(|_| self.shell.wait(|| false))?;
        request.map_or(Ok(()), |request| check(self.await_reply(request)?.code))
    }

    fn await_reply(&self, request: RequestId) -> ClResult<Reply> {
        let waited = self.wait_for_reply(|| self.shell.state.lock().machine.has_reply(&request));
        let reply = waited.and(self.machine(|machine| machine.take_reply(request)).ok_or(LOST))?;
        stats::add(|cost| cost.received += reply.encoded_len());
        Ok(reply)
    }

    // ---- Unfinished commands

    /// Finishes a command or a user event without word from the server.
    pub fn finish_locally(&self, event: Id, status: i32) {
        if let Some(command) = self.machine(|machine| machine.commands.remove(event)) {
            pending::finish(command, status, Vec::new());
            self.shell.waiters.wake();
        }
    }

    /// Has `kept` dropped when a command finishes. Returns `false`, and drops it now, if the command has finished.
    pub(super) fn keep(&self, event: Id, kept: impl Any + Send) -> bool {
        let mut kept = Some(Box::new(kept) as _);
        self.machine(|machine| {
            machine.commands.data(event).map(|it| it.on_finish.kept.extend(kept.take())).is_some()
        })
    }

    /// See [`Machine::take_late_failure`].
    pub fn take_late_failure(&self, queue: Id) -> ClResult {
        self.machine(|machine| machine.take_late_failure(queue))
    }

    /// Has the queue's next blocking call fail.
    pub fn note_late_failure(&self, queue: Id, code: i32) {
        self.machine(|machine| machine.note_late_failure(Some(queue), code));
    }

    /// A number that goes up whenever the last unset user event is set.
    pub fn user_epoch(&self) -> u64 {
        self.machine(|machine| machine.commands.user_epoch())
    }

    // ---- Transfers

    /// Starts connecting the lanes, so that a large transfer need not wait for them later.
    pub fn start_lanes(&self) {
        lanes::start(&self.shell);
    }

    /// See [`Machine::write_direction`].
    pub fn write_direction(&self, from: &HostRegion, is_gated: bool) -> Direction {
        self.machine(|machine| machine.write_direction(from, is_gated))
    }

    /// See [`Machine::must_defer_read`].
    pub fn must_defer_read(&self, to: &HostRegion) -> bool {
        self.machine(|machine| machine.must_defer_read(to))
    }

    /// See [`Machine::may_fill`].
    pub fn may_fill(&self, region: &HostRegion) -> bool {
        self.machine(|machine| machine.may_fill(region))
    }

    /// Makes a write independent of the program's memory, which may be about to be freed or changed. Returns `false`
    /// if there is no room for a copy. `is_being_filled` says that another session's read may reach that memory.
    pub fn orphan_write(&self, event: Id, is_being_filled: bool) -> bool {
        self.machine(|machine| machine.commands.orphan_write(event, is_being_filled))
            .is_none_or(|write| write.detach())
    }

    /// How fast the link carries the client's chunks.
    pub fn link_speed(&self) -> Speed {
        self.shell.link_speed()
    }

    /// Whether the worker is on this machine, and shares memory with it.
    pub fn is_local(&self) -> bool {
        self.shell.state.lock().attachment.arena.is_some()
    }

    /// Pages that the worker has too, or `None` where private pages will have to do.
    pub fn open_window(self: &Arc<Self>, context: Id, len: usize) -> Option<Arc<Pages>> {
        let mut state = self.shell.state.lock();
        let (arena, place) = (state.attachment.arena.clone()?, state.attachment.windows.reserve(len)?);
        drop(state);
        let (id, session) = (Id::mint(), self.clone());
        let close = move |address| {
            session.shell.state.lock().attachment.windows.remove(address);
            session.release(id);
        };
        let pages = Pages::shared(&arena, place.start, place.len(), Box::new(close));
        if let Some(address) = pages.as_ref().map(|pages| pages.addresses().start) {
            self.shell.state.lock().attachment.windows.insert(address..address + place.len(), id);
            let (offset, size) = (place.start as u64, place.len() as u64);
            self.tell(Body::CreateWindow(CreateWindow {
                id: Some(id),
                context: Some(context),
                offset,
                size,
            }));
        }
        self.shell.with_windows(Windows::give_back);
        pages
    }

    /// The server's name for a region of host memory, if that is in a window. A command must then use it.
    pub fn in_window(&self, region: &HostRegion) -> Option<Place> {
        self.shell.state.lock().attachment.windows.lend(region)
    }

    // ---- The memory quota

    pub fn has_quota(&self) -> bool {
        self.shell.state.lock().attachment.worker.allowance.is_some()
    }

    /// See [`Machine::take_allowance`].
    pub fn take_allowance(&self, bytes: u64) -> bool {
        !self.is_synchronous && self.machine(|machine| machine.take_allowance(bytes))
    }

    // ---- Where notices go

    /// Says where the server's patches to a slab go, if anywhere.
    pub fn receive_patches(&self, slab: Id, twin: Option<&Arc<Twin>>) {
        let twins = &mut self.shell.state.lock().twins;
        match twin {
            Some(twin) => twins.insert(slab, Arc::downgrade(twin)),
            None => twins.remove(&slab),
        };
    }

    /// Says where a context's messages go, if anywhere.
    pub fn listen(&self, context: Id, listener: Option<Listener>) {
        let listeners = &mut self.shell.state.lock().listeners;
        match listener {
            Some(listener) => listeners.insert(context, listener),
            None => listeners.remove(&context),
        };
    }
}
