//! The client's side of a session as a state machine, with no sockets, threads or clock.
//!
//! Its owner gives it commands, the worker's messages and the time. After each call the owner asks what there is to
//! do: frames to send (`poll_transmit`), actions to take (`poll_action`), and lanes or a timer to wake.
//!
//! The command stream brings the worker's notices in one order, but a large read's bytes come in chunks on the lanes,
//! at any time. So a read's `Done` says how many chunks were sent, and the machine holds it back, with the progress of
//! what follows that read, until they are all in the program's memory. A lane that drops only delays that: it connects
//! again, and the worker repeats what was lost.

mod action;
mod cached;
mod commands;
mod downloads;
mod log;
mod outbox;
mod pause;
mod paused;
mod progress;
mod reads;
pub mod reconnect;
mod repeats;
mod replay;
mod successor;
#[cfg(test)]
mod tests;
mod transfer;
mod uploads;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytes::Bytes;
use opencl_sys::{CL_COMPLETE, CL_OUT_OF_RESOURCES};
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::batch::Batch;
use telecl_proto::limits::{HEARTBEAT, INLINE_BYTES, STALL};
use telecl_proto::link::StallDetector;
use telecl_proto::packed_launch::PlainCommand;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Done, Fetch, Goodbye, Id, Notice, Reply, notice};
use telecl_proto::{ClResult, ensure};

use crate::host::HostRegion;
use crate::stats;
pub use action::Action;
pub use commands::Tracked;
use commands::{Commands, DeferredWrite};
use downloads::Downloads;
use log::{Given, Log, Outcome, Patches, Replay};
use outbox::Outbox;
use paused::Paused;
use progress::{Progress, ProgressQueue};
use repeats::RepeatedOutput;
pub use successor::{Medium, Since, Successor};
pub use transfer::{Cuts, Direction, Payload, Transfer};
use uploads::Uploads;
pub use uploads::{NextChunk, Packed};

/// What every call and every unfinished event of a lost session gives.
pub const LOST: i32 = CL_OUT_OF_RESOURCES;

/// The most output of kernels that may wait for stdout.
const OUTPUT_BACKLOG_BYTES: u64 = 1 << 30;

/// Why a session cannot go on.
pub type Fatal = Box<dyn std::error::Error>;

/// The number under which a command's reply will come.
#[must_use]
pub struct RequestId(u64);

/// How a connection over a network has stalled.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Stall {
    /// Nothing comes from the worker.
    Silent,
    /// The worker says that nothing comes from the client.
    Unheard,
}

enum Phase {
    Open,
    /// The session has been closed or lost. It takes no more commands or batches, but what has come still counts.
    Stopped,
    /// These commands are still to be failed.
    Failing(Vec<Id>),
    /// No lane can touch the program's memory any longer. Only now may a call that was waiting return.
    Over,
}

/// A notice that waits for nothing but the others of this kind.
enum Immediate<T> {
    Action(Action<T>),
    /// It is queued too, so that the reason for a refusal is printed before the call returns.
    Reply(Reply),
}

/// `T` is what the owner keeps for each unfinished command.
pub struct Machine<T> {
    pub commands: Commands<T>,
    pub uploads: Uploads,
    pub downloads: Downloads,
    outbox: Outbox,
    phase: Phase,
    /// While a snapshot is taken, the program's commands wait here.
    paused: Option<Paused>,
    /// It is kept only in a session that takes checkpoints.
    log: Option<Log>,
    replay: Option<Replay>,
    patches: Patches,
    /// The ends of commands, each after its patches. The program sees none while a replay goes on.
    withheld: VecDeque<Action<T>>,
    /// What the worker has yet to send again of what the program has been given.
    repeats: Given,
    repeated_output: RepeatedOutput,
    /// `None` while the command stream is being connected again.
    medium: Option<Medium>,
    stall: StallDetector,
    patience: Duration,
    last_heartbeat: Instant,
    immediate: VecDeque<Immediate<T>>,
    progress: ProgressQueue,
    output_received: u64,
    output_written: u64,
    requests_made: u64,
    replies: FxHashMap<u64, Option<Reply>>,
    /// The requests whose replies nobody waits for any more.
    abandoned: FxHashSet<u64>,
    /// By queue, the first failure that the program has not been told of.
    late_failures: FxHashMap<Option<Id>, i32>,
    /// How many bytes of buffers may be made without asking, under a memory quota, and how many have been.
    allowance: u64,
    allowance_used: u64,
}

/// How long a silence means that a connection has stalled, if the server keeps a session for `resume_for`.
fn patience(resume_for: Duration) -> Duration {
    (resume_for / 3).clamp(Duration::from_millis(1500), STALL)
}

impl<T> Machine<T> {
    /// `resume_for` and `allowance` are what the server granted. Call `connect` next.
    pub fn new(resume_for: Duration, allowance: Option<u64>, now: Instant) -> Self {
        Self {
            commands: Commands::default(),
            uploads: Uploads::default(),
            downloads: Downloads::default(),
            outbox: Outbox::default(),
            phase: Phase::Open,
            paused: None,
            log: None,
            replay: None,
            patches: Patches::default(),
            withheld: VecDeque::new(),
            repeats: Given::default(),
            repeated_output: RepeatedOutput::default(),
            medium: None,
            stall: StallDetector::new(now),
            patience: patience(resume_for),
            last_heartbeat: now,
            immediate: VecDeque::new(),
            progress: ProgressQueue::default(),
            output_received: 0,
            output_written: 0,
            requests_made: 0,
            replies: FxHashMap::default(),
            abandoned: FxHashSet::default(),
            late_failures: FxHashMap::default(),
            allowance: allowance.unwrap_or(u64::MAX),
            allowance_used: 0,
        }
    }

    // ---- What the program asks for

    /// Adds a command to the batch. It gets no reply.
    pub fn post(&mut self, body: Body) -> ClResult {
        self.push(0, body)
    }

    /// Adds a command to the batch. Its reply is to be collected with `take_reply`.
    pub fn request(&mut self, body: Body) -> ClResult<RequestId> {
        self.requests_made += 1;
        self.push(self.requests_made, body)?;
        self.replies.insert(self.requests_made, None);
        Ok(RequestId(self.requests_made))
    }

    /// Does as `post` and then `offer`.
    pub fn post_plain_launch(&mut self, command: PlainCommand, now: Instant) -> ClResult {
        if self.paused.is_some() {
            return self.post(Body::Enqueue(command.to_enqueue())).map(|()| self.offer(now));
        }
        ensure(self.is_open(), LOST)?;
        let bytes = self.outbox.push_plain_launch(command);
        self.log.iter_mut().for_each(|log| log.add_plain_launch(command, bytes));
        stats::add(|cost| cost.sent += bytes);
        self.offer(now);
        Ok(())
    }

    fn push(&mut self, call: u64, body: Body) -> ClResult {
        ensure(self.is_open(), LOST)?;
        if let Body::Enqueue(command) = &body {
            self.progress.note_enqueue(command, &mut self.commands);
        }
        let command = Command { call, body: Some(body) };
        let bytes = match &mut self.paused {
            Some(paused) => {
                // The owner of a parked session waits for this.
                if self.medium.is_none() {
                    self.outbox.note_timer_change();
                }
                paused.add(command)
            }
            None => self.send(&command),
        };
        stats::add(|cost| cost.sent += bytes);
        Ok(())
    }

    /// Adds one of the program's commands to the batch and the log, and returns its encoded size.
    fn send(&mut self, command: &Command) -> usize {
        self.log.iter_mut().for_each(|log| log.add_command(command));
        self.outbox.push(command)
    }

    pub fn has_reply(&self, request: &RequestId) -> bool {
        self.replies.get(&request.0).is_some_and(Option::is_some)
    }

    pub fn take_reply(&mut self, request: RequestId) -> Option<Reply> {
        self.replies.remove(&request.0).flatten()
    }

    /// Keeps a command until it has finished, and starts sending a write's chunks. A session that has stopped
    /// gives the command back.
    pub fn track(&mut self, event: Id, command: Tracked<T>) -> Option<Tracked<T>> {
        if !self.is_open() {
            return Some(command);
        }
        self.commands.insert(event, command);
        if self.paused.is_none() {
            self.start_upload(Some(event));
        }
        None
    }

    /// Has the lanes send a command's bytes, if it is a write that does not wait to be asked.
    fn start_upload(&mut self, event: Option<Id>) {
        if let Some(write) = self.commands.transfer(event).filter(|it| it.direction == Direction::Write) {
            self.uploads.add(write.clone());
        }
    }

    /// As `track`, for a command that is in no queue. Its end is not held back behind any queue's large read.
    pub fn track_apart(&mut self, event: Id, command: Tracked<T>) -> Option<Tracked<T>> {
        let refused = self.track(event, command);
        self.commands.order(event).into_iter().for_each(|order| order.queue = Some(event));
        refused
    }

    /// How a write from this memory travels. A *deferred* one leaves only when the worker asks for it, which is when
    /// all that it waits for has finished. `is_gated` says that it may wait for a user event, until which the program
    /// may still change the memory.
    pub fn write_direction(&mut self, from: &HostRegion, is_gated: bool) -> Direction {
        // Chunks sent ahead of a deferred write that they wait for could take all the slots that it needs.
        let could_starve = from.extent().bytes() > INLINE_BYTES
            && (!self.commands.deferred_writes.is_empty() || self.uploads.is_crowded());
        let is_deferred = is_gated || could_starve || self.may_fill(from);
        if is_deferred { Direction::DeferredWrite } else { Direction::Write }
    }

    /// Whether a read's chunks could be stored before those of an earlier read into the same memory. A small read's
    /// bytes cannot: they come in order, with its `Done`.
    pub fn must_defer_read(&mut self, to: &HostRegion) -> bool {
        to.extent().bytes() > INLINE_BYTES && self.may_fill(to)
    }

    /// Takes these bytes from the allowance, if a buffer of that size may be made without asking the server.
    pub fn take_allowance(&mut self, bytes: u64) -> bool {
        let used = self.allowance_used.checked_add(bytes).filter(|&used| used <= self.allowance);
        used.map(|used| self.allowance_used = used).is_some()
    }

    /// Says whether a command's end is to be held back, with all that follows it, although the worker has reported it.
    pub fn hold_end(&mut self, event: Id, is_held: bool) {
        self.progress.hold_end(event, is_held, &mut self.commands);
    }

    /// Whether an unfinished read may still store bytes in this memory.
    pub fn may_fill(&mut self, region: &HostRegion) -> bool {
        self.commands.reads.may_reach(region.addresses())
    }

    pub fn note_late_failure(&mut self, queue: Option<Id>, code: i32) {
        self.late_failures.entry(queue).or_insert(code.min(-1));
    }

    /// Reports, once, a command of this queue that failed after its call had returned.
    pub fn take_late_failure(&mut self, queue: Id) -> ClResult {
        let failure = self.late_failures.remove(&Some(queue)).or_else(|| self.late_failures.remove(&None));
        failure.or((!self.is_open()).then_some(LOST)).map_or(Ok(()), Err)
    }

    /// Whether the program may add a command, or must first wait for the worker to catch up.
    pub fn has_room(&self) -> bool {
        self.outbox.has_room() && self.paused.as_ref().is_none_or(Paused::has_room)
    }

    pub fn flush(&mut self) {
        self.outbox.flush();
    }

    /// Follows a command for the device that the program does not wait for, and sends it if the device may be idle.
    pub fn offer(&mut self, now: Instant) {
        self.outbox.offer(now);
    }

    /// Follows a command whose caller is about to wait, and so to flush.
    pub fn expect_flush(&mut self, now: Instant) {
        self.outbox.expect_flush(now);
    }

    // ---- The connection and the timer

    /// Begins a connection of the command stream, the first or a later one.
    pub fn connect(&mut self, medium: Medium, now: Instant) {
        (self.medium, self.stall) = (Some(medium), StallDetector::new(now));
        self.outbox.connect(medium == Medium::Network);
    }

    /// Commands are still taken while there is no connection. They leave on the next one.
    pub fn disconnect(&mut self) {
        self.medium = None;
        self.outbox.disconnect();
    }

    /// The next frame for the command stream.
    pub fn poll_transmit(&mut self) -> Option<Bytes> {
        self.outbox.poll_transmit()
    }

    /// Notes that frames wait for room in the socket, so that the timer keeps ticking.
    pub fn note_write_blocked(&mut self) {
        self.outbox.start_ticking();
    }

    /// The longest that the owner may wait before it calls `handle_timeout`.
    pub fn timeout(&self) -> Duration {
        self.outbox.timeout()
    }

    /// Whether `timeout` has become shorter since this was last asked.
    pub fn take_timer_change(&mut self) -> bool {
        self.outbox.take_timer_change()
    }

    /// Sends an open batch or a heartbeat, if one is due. After a stall, the owner replaces the connection.
    pub fn handle_timeout(&mut self, now: Instant, is_write_blocked: bool) -> Option<Stall> {
        self.outbox.tick(now, is_write_blocked);
        if self.medium != Some(Medium::Network) || now - self.last_heartbeat < HEARTBEAT / 2 {
            return None;
        }
        self.last_heartbeat = now;
        self.outbox.beat(is_write_blocked);
        let is_unheard = self.stall.is_unheard(self.patience, now);
        self.is_silent(now).then_some(Stall::Silent).or(is_unheard.then_some(Stall::Unheard))
    }

    /// Notes that bytes have arrived, whether or not they complete a message.
    pub fn note_heard(&mut self, now: Instant) {
        self.stall.note_heard(now);
    }

    pub fn silence(&self, now: Instant) -> Duration {
        self.stall.silence(now)
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        self.silence(now) > self.patience
    }

    /// How long a silence means that a connection has stalled.
    pub fn patience(&self) -> Duration {
        self.patience
    }

    // ---- What the worker sends

    /// Takes a batch that was `bytes` long.
    pub fn receive(&mut self, batch: Batch<Notice>, bytes: usize) -> Result<(), Fatal> {
        if !self.is_open() {
            return Ok(());
        }
        let is_heartbeat = batch.sequence == 0 && batch.part.is_none();
        if is_heartbeat {
            self.stall.note_peer_silence(batch.silent_millis);
        }
        let notices = self.outbox.receive(batch, bytes)?;
        // A notice that this client does not know is one that it can do without.
        notices.into_iter().filter_map(|notice| notice.body).try_for_each(|body| self.take_notice(body))
    }

    fn take_notice(&mut self, notice: notice::Body) -> Result<(), Fatal> {
        use notice::Body;
        let Some(notice) = self.leave_out_repeats(notice)? else { return Ok(()) };
        let output = self.output_received;
        match notice {
            Body::Running(running) => self.progress.push(Progress::Running(running.event), output),
            Body::Done(done) => self.progress.push(Progress::Done(done), output),
            Body::Pull(pull) => self.progress.push(Progress::Pull(pull.event), output),
            Body::Reply(reply) if self.replies.contains_key(&reply.call) => {
                self.immediate.push_back(Immediate::Reply(reply))
            }
            Body::Reply(reply) if self.abandoned.remove(&reply.call) => {}
            Body::Reply(_) => return Err("the server replied to no call".into()),
            Body::Allowance(bytes) => self.allowance = bytes,
            Body::Freed(freed) => self.uploads.free(&freed.slots),
            Body::Missing(missing) => self.uploads.repeat_missing(missing.slot as usize, missing.turn),
            Body::Failure(failure) => {
                self.note_late_failure(failure.queue, failure.code);
                self.ask(Action::LateFailure(failure.code));
            }
            Body::Patch(patch) => self.ask(Action::Patch(patch)),
            Body::Output(text) => {
                self.output_received += text.len() as u64;
                if self.output_received - self.output_written > OUTPUT_BACKLOG_BYTES {
                    return Err("its kernels have printed over a GiB that stdout has not taken".into());
                }
                self.ask(Action::Output(text));
            }
            Body::ContextMessage(message) => self.ask(Action::ContextMessage(message)),
            Body::Refusal(cause) => self.ask(Action::Refusal(cause)),
            Body::Unreceived(unreceived) => {
                self.ask(Action::Unreceived(unreceived.proxy.unwrap_or_default()))
            }
            Body::MoveRequest(_) => self.ask(Action::Move),
            Body::CloseWindows(_) => self.ask(Action::CloseWindows),
            Body::Ended(reason) => return Err(format!("the server ended it: {reason}").into()),
        }
        Ok(())
    }

    fn ask(&mut self, action: Action<T>) {
        self.immediate.push_back(Immediate::Action(action));
    }

    /// Forgets all that has come and not been acted on, after something in it has proved to be malformed.
    pub fn discard_notices(&mut self) {
        self.immediate.clear();
        self.progress = ProgressQueue::default();
    }

    /// Whether kernels have printed something that stdout has not taken yet. Later commands finish only after that.
    pub fn has_unwritten_output(&self) -> bool {
        self.output_written < self.output_received
    }

    pub fn note_output_written(&mut self, bytes: usize) {
        self.output_written += bytes as u64;
    }

    /// The next thing to do. Poll after `receive`, `note_output_written` and `fail_all`, and after a read's last chunk.
    pub fn poll_action(&mut self) -> Result<Option<Action<T>>, Fatal> {
        while let Some(next) = self.immediate.pop_front() {
            match next {
                Immediate::Action(action) => return Ok(Some(action)),
                Immediate::Reply(reply) => {
                    _ = self.replies.entry(reply.call).and_modify(|it| *it = Some(reply))
                }
            }
        }
        match &mut self.phase {
            Phase::Open | Phase::Stopped => self.poll_progress(),
            Phase::Failing(events) => {
                let command_of =
                    |action| if let Action::Finished { command, .. } = action { Some(command) } else { None };
                let withheld = std::iter::from_fn(|| self.withheld.pop_front()).find_map(command_of);
                let next = withheld.or_else(|| {
                    std::iter::from_fn(|| events.pop()).find_map(|event| self.commands.remove(event))
                });
                if next.is_none() {
                    self.phase = Phase::Over;
                }
                Ok(next.map(|command| Action::Finished { command, status: LOST, times: Vec::new() }))
            }
            Phase::Over => Ok(None),
        }
    }

    fn poll_progress(&mut self) -> Result<Option<Action<T>>, Fatal> {
        loop {
            if let Some(action) = self.take_withheld() {
                return Ok(Some(action));
            }
            let action = match self.progress.pop(self.output_written, &mut self.commands) {
                Some(Progress::Running(event)) => event.map(Action::Running),
                Some(Progress::Done(done)) => self.finish(done)?,
                Some(Progress::Pull(event)) => {
                    self.answer_pull(event).inspect(|_| self.progress.put_back(Progress::Pull(event)))
                }
                None if self.is_open() => return self.advance_replay().map(|()| self.take_withheld()),
                None => return Ok(None),
            };
            if action.is_some() {
                return Ok(action);
            }
        }
    }

    fn take_withheld(&mut self) -> Option<Action<T>> {
        if self.is_replaying() { None } else { self.withheld.pop_front() }
    }

    fn finish(
        &mut self,
        Done { event, status, times, runs, data, .. }: Done,
    ) -> Result<Option<Action<T>>, Fatal> {
        if let Some(read) =
            self.commands.transfer(event).filter(|it| status == CL_COMPLETE && it.is_small_read())
        {
            stats::add_to(read.call, |cost| cost.received += data.len());
            read.store(0, &runs, data[..].into())?;
        }
        let Some(event) = event else { return Ok(None) };
        if self.log.is_none() {
            return Ok(self.commands.remove(event).map(|command| Action::Finished {
                command,
                status,
                times,
            }));
        }
        let patches = self.patches.by_event.remove(&event).unwrap_or_default();
        let outcome = Outcome::of(status, self.commands.transfer(Some(event)).map(|it| &**it), &patches);
        if !self.check_repeated_finish(event, outcome)?
            && let Some((log, command)) = self.log.as_mut().zip(self.commands.remove(event))
        {
            log.add_finish(event, outcome, command.transfer.as_deref());
            self.withheld.extend(patches.into_iter().map(Action::Patch));
            self.withheld.push_back(Action::Finished { command, status, times });
        }
        Ok(None)
    }

    /// Starts a deferred transfer, or returns what must be done with a write first.
    fn answer_pull(&mut self, event: Option<Id>) -> Option<Action<T>> {
        let (transfer, id) = self.commands.transfer(event).cloned().zip(event)?;
        match self.commands.deferred_writes.get_mut(&id) {
            Some(write @ DeferredWrite::Orphaned) => {
                *write = DeferredWrite::FromProgram;
                return Some(Action::Detach(transfer));
            }
            Some(DeferredWrite::FromProgram) if transfer.needs_keeping() => {
                return Some(Action::Keep(transfer));
            }
            Some(DeferredWrite::FromProgram) => {
                self.commands.deferred_writes.remove(&id);
                self.uploads.add(transfer)
            }
            None => self.post_own(Body::Fetch(Fetch { event })),
        }
        stats::add_to(stats::DEFERRED, |cost| cost.round_trips += 1);
        None
    }

    // ---- The end

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Whether a call that is still waiting must give up.
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over)
    }

    /// Takes no more commands. Returns `false` if it had stopped already. `fail_all` or `abandon` follows.
    pub fn stop(&mut self) -> bool {
        let was_open = self.is_open();
        if was_open {
            self.phase = Phase::Stopped;
        }
        was_open
    }

    /// As `stop`, and tells the worker that nothing need be kept.
    pub fn close(&mut self) -> bool {
        let was_open = self.stop();
        if was_open {
            self.outbox.push(&Command { call: 0, body: Some(Body::Goodbye(Goodbye {})) });
            self.flush();
        }
        was_open
    }

    /// Has every unfinished command fail with [`LOST`].
    pub fn fail_all(&mut self) {
        self.phase = Phase::Failing(self.commands.events());
    }

    /// Lets waiting calls return without failing any command, for a program that is exiting.
    pub fn abandon(&mut self) {
        self.phase = Phase::Over;
    }
}
