//! A program's thread and the library's shell, around the client's real state machine.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use opencl_sys::{CL_COMPLETE, CL_INVALID_VALUE};
use telecl::chunks::Owner;
use telecl::machine::{Action, Direction, Machine, Payload, RequestId, Tracked, Transfer};
use telecl::rules::{self, Facts, Reporting};
use telecl::{HostPtr, HostRegion, Pages};
use telecl_proto::batch::Batch;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::link::lane::Throughput;
use telecl_proto::shared::Arena;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{self, CreateUserEvent, Enqueue, Id, Place, SetUserEvent, place};

use crate::checks::Checks;
use crate::device::{self, Device};
use crate::program::{self, BUFFERS, Operation, Program, Step};

/// So short that the client gives a silent connection the least time that it ever does.
pub const RESUME_FOR: Duration = Duration::from_secs(1);

pub fn queue_id(queue: usize) -> Id {
    Id { high: 1, low: queue as u64 }
}

pub fn buffer_id(buffer: usize) -> Id {
    Id { high: 2, low: buffer as u64 }
}

fn event_id(command: usize) -> Id {
    Id { high: 3, low: command as u64 }
}

enum Waiting {
    No,
    ForReply(RequestId),
    ForCommand(usize),
}

/// The machine keeps each unfinished command's index.
pub struct Client<'a> {
    pub machine: RefCell<Machine<usize>>,
    /// Whether a lane has stored a read's last chunk since the machine's actions were last handled.
    has_stored_read: Cell<bool>,
    program: &'a Program,
    steps: &'a [Step],
    waiting: Waiting,
    /// The start of each area of host memory, and all of it.
    host: Vec<(HostPtr, HostRegion)>,
    /// The gate of each command, and of each queue's latest.
    gates: HashMap<Id, Option<u64>>,
    pub device: Device,
    /// It is set for a slow link.
    pub throughput: Option<Throughput>,
    pub checks: Checks<'a>,
    pub deferred_transfers: usize,
}

impl<'a> Client<'a> {
    /// `memory` is how each buffer and host area begins. The device is only looked at, for the checks.
    pub fn new(program: &'a Program, memory: Vec<Vec<u8>>, device: Device, now: Instant) -> Self {
        let copy = |area: &Vec<u8>| {
            let start = HostPtr::of_pages(Pages::anywhere(area.len()).expect("memory"));
            let whole = start.bytes(area.len()).expect("it fits");
            whole.scatter(whole.extent().whole(), area[..].into());
            (start, whole)
        };
        Self {
            machine: Machine::new(RESUME_FOR, None, now).into(),
            has_stored_read: false.into(),
            program,
            steps: &program.steps,
            waiting: Waiting::No,
            host: memory[BUFFERS..].iter().map(copy).collect(),
            gates: HashMap::new(),
            device,
            throughput: None,
            checks: Checks::new(program, memory),
            deferred_transfers: 0,
        }
    }

    pub fn host_memory(&self) -> impl Iterator<Item = Vec<u8>> {
        self.host.iter().map(|(_, whole)| whole.to_bytes().into())
    }

    fn region(&self, bytes: &program::Bytes) -> Option<HostRegion> {
        let (start, _) = &self.host[bytes.memory.checked_sub(BUFFERS)?];
        start.advance(bytes.range.start).and_then(|start| start.bytes(bytes.range.len())).ok()
    }

    fn is_waiting(&self) -> bool {
        match &self.waiting {
            Waiting::No => false,
            Waiting::ForReply(request) => !self.machine.borrow().has_reply(request),
            Waiting::ForCommand(index) => self.checks.is_unfinished(*index),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.steps.is_empty() && !self.is_waiting()
    }

    pub fn can_step(&self) -> bool {
        !self.steps.is_empty() && !self.is_waiting() && self.machine.borrow().has_room()
    }

    /// The program's latest call, for a report.
    pub fn position(&self) -> Option<Step> {
        self.program.steps[..self.program.steps.len() - self.steps.len()].last().copied()
    }

    /// Makes the program's next call.
    pub fn step(&mut self) -> Result<()> {
        if let Waiting::ForReply(request) = std::mem::replace(&mut self.waiting, Waiting::No) {
            let reply = self.machine.get_mut().take_reply(request).context("a reply is missing")?;
            ensure!(reply.code == 0, "the worker has refused a command with {}", reply.code);
        }
        let step = *self.steps.split_off_first().context("the program has ended")?;
        match step {
            Step::Enqueue(index) => self.enqueue(index)?,
            Step::SetUserEvent(index) => self.set_user_event(index)?,
            Step::Wait(index) => self.waiting = Waiting::ForCommand(index),
            Step::Flush => {}
        }
        if !matches!((step, &self.waiting), (Step::Enqueue(_), Waiting::No)) {
            self.machine.get_mut().flush();
        }
        Ok(())
    }

    fn post(&mut self, body: Body) -> Result<()> {
        self.machine.get_mut().post(body).map_err(|code| anyhow!("a command was refused with {code}"))
    }

    fn track(&mut self, index: usize, payload: Option<Payload>, gate: Option<u64>) -> Result<()> {
        let (event, queue) = (event_id(index), queue_id(self.program.commands[index].queue));
        let transfer = payload.map(|payload| Transfer::new(event, queue, payload));
        self.gates.insert(event, gate);
        self.checks.note_tracked(index);
        let refused = self.machine.get_mut().track(event, Tracked { data: index, transfer, gate });
        refused.is_none().then_some(()).context("the session has stopped")
    }

    fn set_user_event(&mut self, index: usize) -> Result<()> {
        let (id, fails) = (event_id(index), self.program.commands[index].fails);
        let status = if fails { CL_INVALID_VALUE } else { CL_COMPLETE };
        let commands = &mut self.machine.get_mut().commands;
        commands.remove(id).context("a user event is not tracked")?;
        commands.note_user_event_set();
        self.checks.finish(index, status, &self.device.log(), None)?;
        self.post(Body::SetUserEvent(SetUserEvent { id: Some(id), status }))
    }

    fn enqueue(&mut self, index: usize) -> Result<()> {
        let command = &self.program.commands[index];
        let (event, queue) = (event_id(index), queue_id(command.queue));
        let wait_for: Vec<_> = command.wait_list.iter().copied().map(event_id).collect();
        let inherited = wait_for.iter().chain([&queue]).map(|id| self.gates.get(id).copied().flatten());
        let gate = rules::gate(inherited, || self.machine.borrow().commands.user_epoch());
        let Some((work, payload)) = self.pack(index, gate.is_some()) else {
            let epoch = self.machine.get_mut().commands.add_user_event();
            self.track(index, None, Some(epoch))?;
            return self.post(Body::CreateUserEvent(CreateUserEvent { id: Some(event) }));
        };
        self.gates.insert(queue, gate);
        let needs_cleanup = payload.is_some() || gate.is_some();
        let facts = Facts { has_event: command.has_event, needs_cleanup, ..Facts::default() };
        let reporting = rules::reporting(facts, rules::returns(facts, || false));
        let sends_chunks = payload.as_ref().is_some_and(|payload| payload.direction != Direction::Read);
        let (quiet, event) = (reporting != Reporting::Promptly && !sends_chunks, Some(event));
        let event = event.filter(|_| reporting != Reporting::Never);
        if event.is_some() {
            self.track(index, payload, gate)?;
        }
        let body = Body::Enqueue(Enqueue {
            queue: Some(queue),
            event,
            quiet,
            wait_for,
            work: Some(work),
            ..Enqueue::default()
        });
        if !command.needs_reply {
            return self.post(body);
        }
        self.waiting =
            Waiting::ForReply(self.machine.get_mut().request(body).ok().context("the session has stopped")?);
        Ok(())
    }

    /// The work for the worker, and the host memory that it still needs. A user event has neither.
    fn pack(&mut self, index: usize, is_gated: bool) -> Option<(Work, Option<Payload>)> {
        let place = |bytes: &program::Bytes| {
            let (memory, origin) =
                (place::Memory::Buffer(buffer_id(bytes.memory)), [bytes.range.start, 0, 0]);
            Some(Place { memory: Some(memory), origin: Some(origin.into()), ..Place::default() })
        };
        let size = |bytes: &program::Bytes| Some([bytes.range.len(), 1, 1].into());
        let payload = |direction, region| Some(Payload { direction, region, tracking: None, diff: None });
        Some(match &self.program.commands[index].operation {
            Operation::Transfer { from, to } => match (self.region(from), self.region(to)) {
                (Some(host), _) => {
                    let direction = self.machine.get_mut().write_direction(&host, is_gated);
                    let deferred = direction == Direction::DeferredWrite;
                    self.deferred_transfers += usize::from(deferred);
                    let data = (!deferred && from.range.len() <= INLINE_BYTES).then(|| host.to_bytes());
                    let payload = payload(direction, host).filter(|_| data.is_none());
                    (
                        Work::Write(v1::Write {
                            to: place(to),
                            region: size(to),
                            data,
                            deferred,
                            ..Default::default()
                        }),
                        payload,
                    )
                }
                (_, Some(host)) => {
                    let deferred = self.machine.get_mut().must_defer_read(&host);
                    self.deferred_transfers += usize::from(deferred);
                    let read =
                        v1::Read { from: place(from), region: size(from), deferred, ..Default::default() };
                    (Work::Read(read), payload(Direction::Read, host))
                }
                _ => (Work::Copy(v1::Copy { from: place(from), to: place(to), region: size(to) }), None),
            },
            Operation::Fill { to, pattern } => (
                Work::Fill(v1::Fill { to: place(to), region: size(to), pattern: vec![*pattern].into() }),
                None,
            ),
            Operation::Launch { target, source } => {
                (device::launch(index as u64, buffer_id(*target), buffer_id(*source)), None)
            }
            Operation::Marker { is_barrier } => {
                (Work::Marker(v1::Marker { after_all: true, barrier: *is_barrier }), None)
            }
            Operation::Finish => (Work::Finish(v1::Finish {}), None),
            Operation::UserEvent => return None,
        })
    }

    /// Takes one message of the command stream.
    pub fn receive(&mut self, message: Bytes, now: Instant) -> Result<()> {
        let (machine, bytes) = (self.machine.get_mut(), message.len());
        machine.note_heard(now);
        machine
            .receive(Batch::decode(message)?, bytes)
            .map_err(|reason| anyhow!("the session is lost: {reason}"))?;
        self.handle_actions()
    }

    /// Does what the shell does when a lane says that a read has all of its chunks.
    pub fn handle_stored_reads(&mut self) -> Result<()> {
        if self.has_stored_read.take() { self.handle_actions() } else { Ok(()) }
    }

    fn handle_actions(&mut self) -> Result<()> {
        while let Some(action) = self.machine.get_mut().poll_action().map_err(|reason| anyhow!("{reason}"))? {
            match action {
                Action::Finished { command, status, .. } => {
                    command.transfer.inspect(|transfer| transfer.revoke());
                    let read = match &self.program.commands[command.data].operation {
                        Operation::Transfer { to, .. } => self.region(to).map(|host| host.to_bytes()),
                        _ => None,
                    };
                    self.checks.finish(command.data, status, &self.device.log(), read.as_deref())?;
                }
                Action::Running(_) => {}
                Action::LateFailure(code) => bail!("a command has failed with {code}"),
                _ => bail!("the machine has given an action that no simulated program causes"),
            }
        }
        Ok(())
    }
}

impl Owner for &Client<'_> {
    type Pending = usize;

    fn with_machine<T>(&self, call: impl FnOnce(&mut Machine<usize>) -> T) -> T {
        call(&mut self.machine.borrow_mut())
    }

    fn arena(&self) -> Option<&Arena> {
        None
    }

    fn throughput(&self) -> Option<&Throughput> {
        self.throughput.as_ref()
    }

    fn has_content_cache(&self) -> bool {
        true
    }

    fn note_read_stored(&self) {
        self.has_stored_read.set(true);
    }
}
