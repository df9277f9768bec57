//! The objects of a simulated session. It has one context with queues and buffers, and no images, SVM or quota.

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{self, Id, Migrate, Patch, place};
use telecl_proto::{ClResult, ensure};
use telecld::engine::{Handled, Objects};
use telecld::schedule::{CommandQueue, Mirror, Schedule, Work, Written};

use crate::device::{Buffer, Device, LAUNCH_BYTES};
use crate::driver::{Launch, Location, Queue, Traits};

/// What a GPU's new memory holds until the worker has zeroed it.
const STALE: u8 = 0xa5;

pub struct FakeObjects {
    pub device: Device,
    traits: Traits,
    queues: HashMap<Id, Rc<CommandQueue<Queue>>>,
    buffers: HashMap<Id, Buffer>,
    zeroing_queue: Option<Rc<CommandQueue<Queue>>>,
    /// The commands about snapshots that the worker has yet to take, each with its call.
    pub snapshot_commands: Vec<(u64, Body)>,
}

impl FakeObjects {
    pub fn new(traits: Traits) -> Self {
        Self {
            device: Device::default(),
            traits,
            queues: HashMap::new(),
            buffers: HashMap::new(),
            zeroing_queue: None,
            snapshot_commands: Vec::new(),
        }
    }

    pub fn create_queue(&mut self, schedule: &mut Schedule<Queue>, id: Id, flags: u64) {
        let queue =
            Queue::new(&self.device, flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0, self.traits);
        let queue = schedule.add_queue(id, queue, flags);
        schedule.adopt(&queue);
        self.queues.insert(id, queue);
    }

    pub fn contents(&self) -> Vec<(Id, Vec<u8>)> {
        self.buffers.iter().map(|(&id, buffer)| (id, buffer.borrow().clone())).collect()
    }

    pub fn restore_buffer(&mut self, id: Id, contents: Vec<u8>) {
        self.buffers.insert(id, self.device.add_buffer(id, contents));
    }

    /// On a GPU, the buffer is zeroed as the real worker does it: by a fill that all later commands must follow.
    pub fn create_buffer(&mut self, schedule: &mut Schedule<Queue>, id: Id, size: usize) -> ClResult {
        let buffer = self.device.add_buffer(id, vec![if self.traits.is_gpu { STALE } else { 0 }; size]);
        self.buffers.insert(id, buffer.clone());
        if !self.traits.is_gpu {
            return Ok(());
        }
        let new_queue = || schedule.add_queue(Id::default(), Queue::new(&self.device, true, self.traits), 0);
        let queue = self.zeroing_queue.get_or_insert_with(new_queue).clone();
        let to = Location::new(buffer, 0, Layout::packed(Extent::linear(size)?))?;
        schedule.zero(queue, Work::Fill { to, pattern: Bytes::from_static(&[0]) }).map(drop)
    }

    fn buffer(&self, id: Id) -> ClResult<Buffer> {
        self.buffers.get(&id).cloned().ok_or(CL_INVALID_MEM_OBJECT)
    }
}

impl Objects for FakeObjects {
    type Queue = Queue;

    fn queue(&self, id: Option<Id>) -> ClResult<Rc<CommandQueue<Queue>>> {
        id.and_then(|id| self.queues.get(&id)).cloned().ok_or(CL_INVALID_COMMAND_QUEUE)
    }

    fn locate(&self, place: v1::Place, layout: Layout) -> ClResult<Location> {
        let Some(place::Memory::Buffer(id)) = place.memory else { return Err(CL_INVALID_MEM_OBJECT) };
        Location::new(self.buffer(id)?, place.origin.unwrap_or_default().x as usize, layout)
    }

    fn pixel_bytes(&self, _: Id) -> ClResult<usize> {
        Err(CL_INVALID_MEM_OBJECT)
    }

    fn mirror(&self, _: u64, _: usize) -> ClResult<Mirror> {
        Err(CL_INVALID_VALUE)
    }

    fn launch(&self, launch: v1::Launch) -> ClResult<Work<Queue>> {
        let arguments = launch.kernel.ok_or(CL_INVALID_KERNEL)?.arguments;
        let values: Vec<_> = arguments.into_iter().filter_map(|argument| argument.value).collect();
        let [Value::Data(tag), Value::Memory(target), Value::Memory(source)] = &values[..] else {
            return Err(CL_INVALID_KERNEL_ARGS);
        };
        let tag = u64::from_le_bytes(tag[..].try_into().map_err(|_| CL_INVALID_ARG_SIZE)?);
        let (target, source) = (self.buffer(*target)?, self.buffer(*source)?);
        ensure(target.borrow().len().min(source.borrow().len()) >= LAUNCH_BYTES, CL_INVALID_ARG_VALUE)?;
        Ok(Work::Launch(Launch { tag, target, source }))
    }

    fn migrate(&self, _: Migrate) -> ClResult<Work<Queue>> {
        Err(CL_INVALID_OPERATION)
    }

    /// The simulation makes its objects directly, so every command that would make or query one is refused.
    fn handle(&mut self, call: u64, body: Body, _: &mut Schedule<Queue>) -> anyhow::Result<Handled> {
        if !matches!(body, Body::TakeSnapshot(_) | Body::CancelSnapshot(_) | Body::Proceed(_)) {
            return Ok(Handled::Now(Err(CL_INVALID_OPERATION)));
        }
        self.snapshot_commands.push((call, body));
        Ok(Handled::Later)
    }

    /// No simulated program releases a buffer before its move.
    fn keep(&mut self, _: &v1::Enqueue) -> Option<Rc<dyn Any>> {
        Some(Rc::new(()))
    }

    fn keep_failure(&mut self, _: Option<Id>, _: i32) -> ClResult {
        Err(CL_INVALID_VALUE)
    }

    fn release(&mut self, id: Id) {
        self.queues.remove(&id);
        self.buffers.remove(&id);
    }

    fn count_error(&self) {}

    fn new_allowance(&mut self) -> Option<u64> {
        None
    }

    fn start_search(&mut self, _: Written) {}

    fn continue_search(&mut self, _: impl FnMut(Patch)) -> bool {
        true
    }

    fn is_searching(&self) -> bool {
        false
    }
}
