//! A fake device, which runs its commands in any order that OpenCL allows.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use bytes::Bytes;
use opencl_sys::{CL_COMPLETE, CL_QUEUED, CL_RUNNING, CL_SUBMITTED};
use telecl_proto::v1::{Argument, BoundKernel, Id, Launch, argument, enqueue};

/// A launch reads and writes this many bytes at the start of its buffers.
pub const LAUNCH_BYTES: usize = 64;

/// A launch that applies [`apply`] to two buffers of at least [`LAUNCH_BYTES`], which may be the same one.
pub fn launch(tag: u64, target: Id, source: Id) -> enqueue::Work {
    let tag = argument::Value::Data(Bytes::copy_from_slice(&tag.to_le_bytes()));
    let values = [tag, argument::Value::Memory(target), argument::Value::Memory(source)];
    let arguments = values.map(|value| Argument { value: Some(value) }).into();
    let kernel = Some(BoundKernel { arguments, ..BoundKernel::default() });
    enqueue::Work::Launch(Launch {
        kernel,
        dimensions: 1,
        global: Some([1, 1, 1].into()),
        ..Launch::default()
    })
}

/// What a launch leaves at the start of its target, given both buffers as they were. The result depends on the tag
/// and on every byte that is read, so two launches give different results in different orders.
pub fn apply(tag: u64, target: &[u8], source: &[u8]) -> [u8; LAUNCH_BYTES] {
    let mix =
        |state: u64, byte: u8| (state ^ u64::from(byte)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    let read = target[..LAUNCH_BYTES].iter().chain(&source[..LAUNCH_BYTES]).copied();
    let mut state = read.fold(!tag, mix);
    std::array::from_fn(|index| {
        state = mix(state, index as u8);
        state as u8
    })
}

pub(crate) type Buffer = Rc<RefCell<Vec<u8>>>;

/// The state of one command, which its event shows.
pub(crate) struct Status {
    pub execution: Cell<i32>,
    /// The device's clock when the command reached each status so far.
    pub times: RefCell<Vec<u64>>,
    pub callbacks: RefCell<Vec<Box<dyn FnOnce()>>>,
}

pub(crate) struct Command {
    pub wait_list: Vec<Rc<Status>>,
    /// Whether it follows all earlier commands of its queue.
    pub follows_all: bool,
    /// A launch has a tag.
    pub tag: Option<u64>,
    /// What it does to memory.
    pub effect: Box<dyn FnOnce()>,
}

#[derive(Default)]
struct State {
    /// The unfinished commands of each queue, oldest first.
    queues: Vec<VecDeque<(Command, Rc<Status>)>>,
    buffers: HashMap<Id, Buffer>,
    log: Vec<u64>,
    clock: u64,
}

/// A clone is another handle to the same device.
#[derive(Clone, Default)]
pub struct Device(Rc<RefCell<State>>);

impl Device {
    /// Picks a command that has been flushed and whose predecessors have completed, and runs it. Now and then it only
    /// starts the command, which a later step completes. Returns `false` if no command may run.
    pub fn step(&self, random: &mut fastrand::Rng) -> bool {
        let Some((queue, index)) = random.choice(self.runnable()) else { return false };
        let status = self.0.borrow().queues[queue][index].1.clone();
        if status.execution.get() == CL_SUBMITTED {
            self.set(&status, CL_RUNNING);
            if random.u8(..4) == 0 {
                return true;
            }
        }
        let (command, _) = self.0.borrow_mut().queues[queue].remove(index).expect("it was just found");
        (command.effect)();
        self.0.borrow_mut().log.extend(command.tag);
        self.set(&status, CL_COMPLETE);
        status.callbacks.take().into_iter().for_each(|callback| callback());
        true
    }

    /// Whether [`Self::step`] would do anything.
    pub fn can_step(&self) -> bool {
        !self.runnable().is_empty()
    }

    /// Whether every command that it was given has completed.
    pub fn is_idle(&self) -> bool {
        self.0.borrow().queues.iter().all(VecDeque::is_empty)
    }

    /// The tag of each launch that has run, in order.
    pub fn log(&self) -> Vec<u64> {
        self.0.borrow().log.clone()
    }

    /// Starts the log with the launches that an earlier device has run.
    pub(crate) fn continue_log(&self, earlier: &Self) {
        self.0.borrow_mut().log.splice(..0, earlier.log());
    }

    /// The contents of the latest buffer that had this id, even if it has been released.
    pub fn buffer(&self, id: Id) -> Vec<u8> {
        self.0.borrow().buffers[&id].borrow().clone()
    }

    /// Each command that may run, as its queue and its index there.
    fn runnable(&self) -> Vec<(usize, usize)> {
        let mut runnable = Vec::new();
        for (queue, commands) in self.0.borrow().queues.iter().enumerate() {
            for (index, (command, status)) in commands.iter().enumerate() {
                if status.execution.get() != CL_QUEUED
                    && (index == 0 || !command.follows_all)
                    && command.wait_list.iter().all(|other| other.execution.get() == CL_COMPLETE)
                {
                    runnable.push((queue, index));
                }
            }
        }
        runnable
    }

    fn set(&self, status: &Status, execution: i32) {
        status.execution.set(execution);
        status.times.borrow_mut().push(self.tick());
    }

    /// Reads the device's clock, which moves on with each reading.
    pub(crate) fn tick(&self) -> u64 {
        let clock = &mut self.0.borrow_mut().clock;
        *clock += 1;
        *clock
    }

    pub(crate) fn add_buffer(&self, id: Id, contents: Vec<u8>) -> Buffer {
        let buffer = Rc::new(RefCell::new(contents));
        self.0.borrow_mut().buffers.insert(id, buffer.clone());
        buffer
    }

    pub(crate) fn add_queue(&self) -> usize {
        let queues = &mut self.0.borrow_mut().queues;
        queues.push(VecDeque::new());
        queues.len() - 1
    }

    pub(crate) fn enqueue(&self, queue: usize, command: Command) -> Rc<Status> {
        let times = vec![self.tick()].into();
        let status = Rc::new(Status { execution: CL_QUEUED.into(), times, callbacks: RefCell::default() });
        self.0.borrow_mut().queues[queue].push_back((command, status.clone()));
        status
    }

    /// No command runs until its queue has been flushed, which is the least that OpenCL promises.
    pub(crate) fn flush(&self, queue: usize) {
        let all: Vec<_> = self.0.borrow().queues[queue].iter().map(|(_, status)| status.clone()).collect();
        for status in all.iter().filter(|status| status.execution.get() == CL_QUEUED) {
            self.set(status, CL_SUBMITTED);
        }
    }
}
