//! The engine itself. A broken protocol ends the session, while an OpenCL error is an ordinary reply.

mod replay;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use opencl_sys::{CL_INVALID_OPERATION, CL_INVALID_VALUE};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use telecl_proto::batch::Batch;
use telecl_proto::limits::MESSAGE_BYTES;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Enqueue, Failure, Id, ReplayStep, Reply, enqueue, notice, reply};
use telecl_proto::{ClResult, compressed};

use super::notice_stream::{NoticeStream, Transport, TransportState};
use super::objects::{Handled, Objects, Outcome};
use super::report::Reporter;
use super::{disowned, resolve};
use crate::worker::bulk::Bulk;
use crate::worker::schedule::{CommandQueue, EnqueueArgs, Observer, Original, Schedule, Urgency};

/// What came of one [`Engine::step`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// Nothing has changed.
    Idle,
    /// Something has changed, and all that could be done has been.
    Moved,
    /// The caller must step again without sleeping.
    HasMore,
}

/// Its caller passes on each message with [`Self::receive`], calls [`Self::step`], and then sleeps as
/// [`Self::prepare_to_sleep`] allows. No method waits for the device.
pub struct Engine<O: Objects, T> {
    pub objects: O,
    pub schedule: Schedule<O::Queue>,
    /// Another thread takes this over to send kernels' last output, so the lock is never held while calling the driver.
    stream: Arc<Mutex<NoticeStream<T>>>,
    bulk: Arc<Bulk>,
    /// Replies and other notices that do not come from the schedule. The next step sends them first.
    replies: Vec<notice::Body>,
    /// The events of the current batch that no program and no other queue can wait for.
    disowned: FxHashSet<Id>,
    reporter: Reporter,
    commands_taken: u64,
    originals_kept: u64,
    /// See [`EnqueueArgs::replay_status`]. This is that of the replay whose steps are being added.
    replay_status: Option<Rc<Cell<i32>>>,
}

impl<O: Objects, T: Transport> Engine<O, T> {
    pub fn new(objects: O, bulk: Arc<Bulk>, transport: T) -> Self {
        Self {
            objects,
            schedule: Schedule::new(bulk.clone(), T::explain_limit),
            stream: Arc::new(NoticeStream::new(transport).into()),
            bulk,
            replies: Vec::new(),
            disowned: FxHashSet::default(),
            reporter: Reporter::default(),
            commands_taken: 0,
            originals_kept: 0,
            replay_status: None,
        }
    }

    pub fn stream(&self) -> &Arc<Mutex<NoticeStream<T>>> {
        &self.stream
    }

    /// The caller stops reading commands while the device is far behind, or the client does not read its notices.
    pub fn takes_commands(&self) -> bool {
        !self.schedule.is_full()
            && !self.objects.is_backed_up()
            && self.stream.lock().transport.state() != TransportState::Blocked
    }

    /// Takes one message of the command stream. It breaks if the client has said goodbye.
    pub fn receive(&mut self, message: Bytes) -> Result<ControlFlow<()>> {
        let bytes = message.len();
        let batch = Batch::<Command>::decode(message)?;
        let commands = self.stream.lock().take(batch, bytes)?;
        self.commands_taken += commands.len() as u64;
        self.preview(&commands);
        for command in commands {
            if let Some(Body::Goodbye(_)) = command.body {
                return Ok(ControlFlow::Break(()));
            }
            self.handle(command)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The short way for the commonest command: a launch that waits for nothing, and of which nobody wants to hear.
    /// Returns whether the command was such a one, and the driver has taken it.
    fn launch_directly(&mut self, command: &Command) -> bool {
        let Command { call: 0, body: Some(Body::Enqueue(command)) } = command else { return false };
        command.event.is_none()
            && command.wait_for.is_empty()
            && self.objects.queue(command.queue).is_ok_and(|queue| self.launch_if_plain(&queue, command))
    }

    /// As `launch_directly`, once the command is known to have no event and no wait list.
    fn launch_if_plain(&mut self, queue: &Rc<CommandQueue<O::Queue>>, command: &Enqueue) -> bool {
        let Some(enqueue::Work::PackedLaunch(packed)) = &command.work else { return false };
        command.writes.is_empty()
            && self.schedule.launch_directly(queue, || self.objects.launch_directly(&queue.driver, packed))
    }

    /// How many commands it has taken. Heartbeats and acknowledgements do not count.
    pub fn commands_taken(&self) -> u64 {
        self.commands_taken
    }

    /// Looks through a batch before its commands are handled.
    pub(in crate::worker) fn preview(&mut self, commands: &[Command]) {
        disowned::find(commands, &mut self.disowned);
    }

    pub(in crate::worker) fn handle(&mut self, command: Command) -> Result<()> {
        self.objects.note_writes(&command);
        if self.launch_directly(&command) { Ok(()) } else { self.dispatch(command) }
    }

    fn dispatch(&mut self, Command { call, body }: Command) -> Result<()> {
        let body =
            body.context("the client sent a command that this server does not know: upgrade the server")?;
        let body = match body {
            Body::Compressed(command) if command.recall.is_some() => self.objects.assemble(&command)?,
            Body::Compressed(command) => compressed::expand(&command)?,
            plain => plain,
        };
        let created = created_by(&body);
        let handled = match body {
            Body::Enqueue(command) if call != 0 && self.may_wait_for_turn(&command) => self
                .enqueue(command, true, Some(call))
                .map_or_else(|code| Handled::Now(Err(code)), |()| Handled::Later),
            other => self.run(call, other)?,
        };
        if let Handled::Now(outcome) = handled {
            self.answer(call, created, outcome);
        }
        Ok(())
    }

    /// Runs a command, and leaves it to the caller to tell the client.
    pub fn run(&mut self, call: u64, body: Body) -> Result<Handled> {
        let no_value = |result: ClResult| result.map(|()| None);
        Ok(Handled::Now(match body {
            Body::Enqueue(command) => no_value(self.enqueue(command, call != 0, None)),
            Body::Release(command) => no_value(self.release(command.id)),
            Body::Disown(_) => Ok(None),
            Body::Await(command) => no_value(self.schedule.request_report(command.event)),
            Body::Fetch(command) => no_value(self.schedule.fetch(command.event)),
            Body::CreateUserEvent(command) => no_value(self.schedule.create_user_event(command.id)),
            Body::SetUserEvent(command) => no_value(self.schedule.set_user_event(command.id, command.status)),
            Body::Goodbye(_) => bail!("a goodbye is handled with its batch"),
            other => return self.objects.handle(call, other, &mut self.schedule),
        }))
    }

    /// Without a `call` to reply to, an error stays under the id of what was to be `created`, or becomes a `Failure`.
    fn answer(&mut self, call: u64, created: Option<Id>, outcome: Outcome) {
        if call != 0 {
            let (code, value) = (outcome.as_ref().err().copied().unwrap_or(0), outcome.ok().flatten());
            return self.notify(notice::Body::Reply(Reply { call, code, value }));
        }
        let Err(code) = outcome else { return };
        self.objects.count_error();
        if self.objects.keep_failure(created, code).is_err() {
            self.notify(notice::Body::Failure(Failure { queue: None, code }));
        }
    }

    /// Has the next step answer a call that has succeeded.
    pub fn reply(&mut self, call: u64, value: Option<reply::Value>) {
        self.notify(notice::Body::Reply(Reply { call, code: 0, value }));
    }

    /// Has the next step send a notice.
    pub fn notify(&mut self, body: notice::Body) {
        if matches!(&body, notice::Body::Reply(reply) if reply.code != 0) {
            self.objects.count_error();
        }
        self.replies.push(body);
    }

    fn may_wait_for_turn(&self, command: &Enqueue) -> bool {
        self.objects.queue(command.queue).is_ok_and(|queue| queue.is_contended())
    }

    /// A client that does not wait for the reply learns of an error from the command's event and from its queue.
    fn enqueue(&mut self, command: Enqueue, needs_reply: bool, call: Option<u64>) -> ClResult {
        let Enqueue { queue, event, .. } = command;
        let expects_chunks =
            matches!(&command.work, Some(enqueue::Work::Write(write)) if write.data.is_none());
        let result = self.begin_replay(command).and_then(|command| self.add(command, needs_reply, call));
        let Err(code) = result else { return Ok(()) };
        if let Some(transfer) = event.filter(|_| expects_chunks) {
            self.bulk.abandon(transfer);
        }
        if needs_reply {
            return Err(code);
        }
        self.objects.count_error();
        self.notify(notice::Body::Failure(Failure { queue, code }));
        if let Some(event) = event {
            self.schedule.fail(event, code);
        }
        Ok(())
    }

    /// Gives the schedule one command.
    fn add(&mut self, command: Enqueue, needs_reply: bool, call: Option<u64>) -> ClResult {
        let original = self.schedule.may_hold().then(|| self.keep(&command)).flatten();
        let step = ReplayStep::try_from(command.step).map_err(|_| CL_INVALID_VALUE)?;
        let Enqueue { queue, event, quiet, wait_for, work, writes, held_nanos, step: _ } = command;
        let is_observed = event.is_some_and(|event| !quiet && !self.disowned.contains(&event));
        let observer = if is_observed { Observer::Program } else { Observer::Nobody };
        let urgency = if quiet { Urgency::Quiet } else { Urgency::Awaited };
        let queue = self.objects.queue(queue)?;
        let work = resolve::work(&self.objects, work.ok_or(CL_INVALID_OPERATION)?)?;
        let held = Duration::from_nanos(held_nanos);
        let args = EnqueueArgs {
            event,
            urgency,
            wait_for,
            writes,
            observer,
            needs_reply,
            call,
            original,
            held,
            step,
            replay_status: self.replay_status_for(step),
        };
        self.schedule.enqueue(queue, work, args)
    }

    /// Keeps what it takes to enqueue a command again on another worker.
    fn keep(&mut self, command: &Enqueue) -> Option<Box<Original>> {
        let objects = self.objects.keep(command)?;
        self.originals_kept += 1;
        Some(Box::new(Original { number: self.originals_kept, command: command.clone(), objects }))
    }

    fn release(&mut self, id: Option<Id>) -> ClResult {
        let id = id.ok_or(CL_INVALID_VALUE)?;
        self.objects.release(id);
        self.schedule.release_event(id);
        Ok(())
    }

    /// Moves the schedule on, and sends the notices that are due. If nothing has happened for a while, so that the
    /// caller `has_napped`, it also looks for commands that have started and for what running kernels have printed.
    pub fn step(&mut self, has_napped: bool) -> Result<Step> {
        self.bulk.check()?;
        self.replies.extend(self.bulk.take_missing().map(notice::Body::Missing));
        let moved = self.schedule.advance();
        if has_napped {
            self.schedule.note_started();
        }
        self.reporter.collect(&mut self.schedule, &mut self.objects);
        // This may wait for the front, so it comes before the lock is taken.
        let allowance = self.objects.new_allowance();

        let mut stream = self.stream.lock();
        self.replies.drain(..).for_each(|body| stream.push(body, Urgency::Awaited));
        let is_all_sent = self.reporter.send(&mut self.objects, &mut stream, has_napped);
        if !self.objects.is_searching() {
            self.schedule.note_searched();
        }
        if let Some(allowance) = allowance {
            stream.push(notice::Body::Allowance(allowance), Urgency::Awaited);
        }
        stream.add_freed(self.bulk.take_freed(), || self.bulk.is_crowded());
        stream.flush();

        let kept = stream.unacknowledged_bytes();
        ensure!(kept <= 2 * MESSAGE_BYTES, "the client has left {kept} bytes unacknowledged");
        let has_room = stream.has_room();
        drop(stream);
        let has_more_to_send = if is_all_sent {
            self.schedule.has_due_notices()
        } else {
            has_room && !self.objects.is_search_waiting()
        };
        Ok(match (has_more_to_send || !self.schedule.is_settled(), moved) {
            (true, _) => Step::HasMore,
            (false, true) => Step::Moved,
            (false, false) => Step::Idle,
        })
    }

    /// Whether every notice that is due has been put in the stream.
    pub fn has_reported_all(&self) -> bool {
        self.replies.is_empty()
            && !self.schedule.has_due_notices()
            && !self.objects.is_searching()
            && self.reporter.is_empty()
    }

    /// Has the driver wake `waker` when there is next something to do. Returns whether the caller must also wake by
    /// the clock, which is so while commands run: some drivers give a failed command no callback.
    pub fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        self.schedule.request_callbacks(waker)
    }

    /// Tells the client why its session ends, after the replies that are still unsent.
    pub fn end(&mut self, reason: &anyhow::Error) {
        let (mut stream, ended) = (self.stream.lock(), notice::Body::Ended(format!("{reason:#}")));
        self.replies.drain(..).chain([ended]).for_each(|body| stream.push(body, Urgency::Awaited));
        stream.flush();
    }
}

/// The id of the object that a command creates without the client having to wait.
fn created_by(body: &Body) -> Option<Id> {
    match body {
        Body::CreateContext(command) => command.id,
        Body::CreateQueue(command) => command.id,
        Body::CreateBuffer(command) => command.id,
        Body::CreateSubBuffer(command) => command.id,
        Body::CreateWindow(command) => command.id,
        Body::CreateImage(command) => command.id,
        Body::CreateSampler(command) => command.id,
        Body::CreateProgram(command) => command.id,
        Body::CreateRecording(command) => command.id,
        _ => None,
    }
}
