//! One handler for each command. A broken protocol ends the session; an OpenCL error is an ordinary reply.

mod clearing;
mod context;
mod device;
mod image;
mod kernel;
mod memory;
mod program;
mod queue;
mod svm;

use std::rc::Rc;
use std::sync::{Arc, mpsc};

use anyhow::{Context, bail};
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::link::Waker;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Failure, Id, Reply, notice, reply};

use super::account::Account;
use super::bulk::Bulk;
use super::registry::{Object, Registry};
use super::schedule::{HostQueue, Schedule};
use super::timer::Timer;

/// What a command gives back, if anything.
type Outcome = ClResult<Option<reply::Value>>;

/// The last step of something that began on another thread.
type Sequel = Box<dyn FnOnce(&mut Handlers) + Send>;

pub struct Handlers {
    pub registry: Registry,
    pub schedule: Schedule,
    /// Replies and other notices, which the next report sends first.
    pub notices: Vec<notice::Body>,
    pub bulk: Arc<Bulk>,
    pub account: Account,
    timer: Option<Arc<Timer>>,
    /// Each compiler's thread holds it.
    compilers: Arc<()>,
    /// For each context, the queue that zeroes its new memory.
    clearers: Vec<Rc<HostQueue>>,
    windows_made: usize,
    /// The events of the current batch that no program and no other queue can wait for.
    disowned: FxHashSet<Id>,
    mailbox: Mailbox,
    sequels: mpsc::Receiver<Sequel>,
}

/// How other threads reach the executor's.
#[derive(Clone)]
struct Mailbox {
    sender: mpsc::Sender<Sequel>,
    waker: &'static Waker,
}

impl Mailbox {
    fn post(&self, sequel: impl FnOnce(&mut Handlers) + Send + 'static) {
        // The receiver is gone only while the process is ending.
        let _ = self.sender.send(Box::new(sequel));
        self.waker.wake();
    }
}

impl Handlers {
    pub fn new(
        registry: Registry,
        bulk: Arc<Bulk>,
        account: Account,
        timer: Option<Arc<Timer>>,
        waker: &'static Waker,
    ) -> Self {
        let (sender, sequels) = mpsc::channel();
        Self {
            registry,
            schedule: Schedule::new(bulk.clone(), timer.clone()),
            notices: Vec::new(),
            bulk,
            account,
            timer,
            compilers: Arc::default(),
            clearers: Vec::new(),
            windows_made: 0,
            disowned: FxHashSet::default(),
            mailbox: Mailbox { sender, waker },
            sequels,
        }
    }

    /// Finishes what other threads have posted. Returns whether there was anything.
    pub fn take_results(&mut self) -> bool {
        let sequels: Vec<_> = self.sequels.try_iter().collect();
        let any = !sequels.is_empty();
        sequels.into_iter().for_each(|sequel| sequel(self));
        any
    }

    pub fn handle(&mut self, Command { call, body }: Command) -> anyhow::Result<()> {
        let body =
            body.context("the client sent a command that this server does not know: upgrade the server")?;
        let created = created_by(&body);
        let outcome = match body {
            Body::Enqueue(command) => self.enqueue(command, call != 0),
            Body::Release(command) => self.release(command.id),
            Body::PartitionDevice(command) => self.partition_device(command),
            Body::ReadTimers(command) => self.read_timers(command),
            Body::CreateContext(command) => self.create_context(command),
            Body::CreateQueue(command) => self.create_queue(command),
            Body::SetDefaultDeviceQueue(command) => self.set_default_device_queue(command),
            Body::CreateBuffer(command) => self.create_buffer(command, call != 0),
            Body::CreateSubBuffer(command) => self.create_sub_buffer(command),
            Body::CreateWindow(command) => self.create_window(command),
            Body::Disown(_) => Ok(None),
            Body::CreatePipe(command) => self.create_pipe(command),
            Body::CreateImage(command) => self.create_image(command),
            Body::ListImageFormats(command) => self.list_image_formats(command),
            Body::CreateSampler(command) => self.create_sampler(command),
            Body::CreateSlab(command) => self.create_slab(command),
            Body::Patch(command) => self.patch(command),
            Body::Forget(command) => self.forget(command),
            Body::Await(command) => self.schedule.hurry(command.event).map(|()| None),
            Body::SetSpecializationConstant(command) => self.specialize(command),
            Body::QueryKernel(command) => self.query_kernel(command),
            Body::CreateUserEvent(command) => self.schedule.create_user_event(command.id).map(|()| None),
            Body::SetUserEvent(command) => {
                self.schedule.set_user_event(command.id, command.status).map(|()| None)
            }
            Body::Fetch(command) => self.schedule.fetch(command.event).map(|()| None),
            Body::CreateProgram(command) if call == 0 => self.create_program_now(command),
            // These run a compiler, and reply from its thread.
            Body::CreateProgram(command) => {
                return self.started(call, |this| this.create_program(call, command));
            }
            Body::BuildProgram(command) => {
                return self.started(call, |this| this.build_program(call, command));
            }
            Body::GetBinaries(command) => return self.started(call, |this| this.get_binaries(call, command)),
            Body::Goodbye(_) => bail!("a goodbye is the executor's to handle"),
        };
        if call == 0 && outcome.is_err() {
            self.account.count_error();
        }
        match outcome {
            _ if call != 0 => self.reply(call, outcome),
            Ok(_) => {}
            Err(code) if self.registry.insert(created, Object::Failed(code)).is_ok() => {}
            Err(code) => self.notices.push(notice::Body::Failure(Failure { queue: None, code })),
        }
        Ok(())
    }

    fn started(&mut self, call: u64, start: impl FnOnce(&mut Self) -> ClResult) -> anyhow::Result<()> {
        anyhow::ensure!(call != 0, "the client started a compiler without asking for its reply");
        if let Err(code) = start(self) {
            self.reply(call, Err(code));
        }
        Ok(())
    }

    fn reply(&mut self, call: u64, outcome: Outcome) {
        let (code, value) = (outcome.as_ref().err().copied().unwrap_or(0), outcome.ok().flatten());
        self.send(Reply { call, code, value });
    }

    fn send(&mut self, reply: Reply) {
        if reply.code != 0 {
            self.account.count_error();
        }
        self.notices.push(notice::Body::Reply(reply));
    }

    fn release(&mut self, id: Option<Id>) -> Outcome {
        let id = id.ok_or(opencl_sys::CL_INVALID_VALUE)?;
        self.registry.remove(id);
        self.schedule.release_event(id);
        Ok(None)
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
        _ => None,
    }
}
