//! `cl_khr_command_buffer`, which the library offers whether or not the driver has it.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, Info, info, properties, svm};
use crate::objects::{CommandBuffer, Queue, Recorded, Recording, Step};

/// `CL_COMMAND_BUFFER_MUTABLE_DISPATCH_ASSERTS_KHR`, for which `opencl-sys` has another number than Khronos's header.
const ASSERTS: u64 = 0x12B7;

pub(super) const ALL_ASSERTS: u64 = CL_MUTABLE_DISPATCH_ASSERT_NO_ADDITIONAL_WORK_GROUPS_KHR;
const ALL_FLAGS: u64 = CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR | CL_COMMAND_BUFFER_MUTABLE_KHR;

pub fn create(queue: Arc<Queue>, given: Vec<u64>) -> ClResult<Arc<CommandBuffer>> {
    ensure(!queue.is_on_device(), CL_INVALID_COMMAND_QUEUE)?;
    let (mut flags, mut asserts) = (0, 0);
    for pair in properties::pairs(&given, CL_INVALID_VALUE) {
        match pair? {
            (CL_COMMAND_BUFFER_FLAGS_KHR, value) if value & !ALL_FLAGS == 0 => flags = value,
            (CL_COMMAND_BUFFER_FLAGS_KHR, value)
                if value & !ALL_FLAGS == CL_COMMAND_BUFFER_DEVICE_SIDE_SYNC_KHR =>
            {
                return Err(CL_INVALID_PROPERTY);
            }
            (ASSERTS, value) if value & !ALL_ASSERTS == 0 => asserts = value,
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    Ok(CommandBuffer::new(queue, given, flags & CL_COMMAND_BUFFER_MUTABLE_KHR != 0, asserts))
}

/// What all `clCommand*` calls share.
pub struct RecordArgs {
    pub buffer: Arc<CommandBuffer>,
    pub properties: Vec<u64>,
    pub wants_handle: bool,
}

impl RecordArgs {
    /// `waits` is the list of synchronisation points, unless that is malformed.
    pub fn check(&self, waits: ClResult<impl Iterator<Item = u32>>) -> ClResult {
        ensure(!self.buffer.is_finalized(), CL_INVALID_OPERATION)?;
        let are_known = waits.is_ok_and(|mut waits| waits.all(|point| self.buffer.has_sync_point(point)));
        ensure(are_known, CL_INVALID_SYNC_POINT_WAIT_LIST_KHR)
    }

    /// Adds anything but a launch, and returns its synchronisation point. A barrier has no step.
    pub fn add(self, step: impl FnOnce(&Arc<Queue>) -> ClResult<Option<Step>>) -> ClResult<u32> {
        ensure(self.properties.len() <= 1 && !self.wants_handle, CL_INVALID_VALUE)?;
        self.buffer.add(Recorded { step: step(&self.buffer.queue)?.map(Arc::new), dispatch: None })
    }

    /// As `add`, for what an enqueuing call would do.
    pub fn add_command(self, command: impl FnOnce(EnqueueArgs) -> Enqueued) -> ClResult<u32> {
        self.add(|queue| EnqueueArgs::record(queue, command).map(Step::Device).map(Some))
    }
}

/// The worker gets the commands now, so that the first enqueue is as quick as any.
pub fn finalize(buffer: &CommandBuffer) -> ClResult {
    buffer.finalize()?;
    let is_executable = buffer.state() == CL_COMMAND_BUFFER_STATE_EXECUTABLE_KHR;
    if is_executable { buffer.recording().map(drop) } else { Ok(()) }
}

pub fn enqueue(mut args: EnqueueArgs, buffer: &CommandBuffer) -> Enqueued {
    let (recording, queue, wants_event) = (buffer.recording()?, args.queue.clone(), args.wants_event);
    buffer.queue.context.check_same(&queue.context)?;
    ensure(Arc::ptr_eq(&queue.device, &buffer.queue.device), CL_INVALID_DEVICE)?;
    let _turn = queue.take_turn();
    // The worker gives each step the wait list, so a marker stands for a long one.
    let is_profiled = wants_event && queue.flags() & CL_QUEUE_PROFILING_ENABLE != 0;
    let mut start = None;
    if is_profiled || args.waits.as_ref().is_ok_and(|waits| waits.len() > 1) {
        args.wants_event = true;
        start = args.submit_recorded(nothing())?;
        args = EnqueueArgs::after(&queue, start.clone(), wants_event)?;
    }
    let event = match recording.replay(&queue.context) {
        Some(replay) => args.submit_recorded(replay)?,
        None => enqueue_each(args, &recording)?,
    };
    if let Some((event, start)) = event.as_ref().zip(start).filter(|_| is_profiled) {
        event.start.get_or_init(|| start);
    }
    Ok(event)
}

/// Enqueues the steps as ordinary commands, each of which waits for the one before.
fn enqueue_each(mut args: EnqueueArgs, recording: &Recording) -> Enqueued {
    let (last, earlier) = recording.steps.split_last().ok_or(CL_INVALID_OPERATION)?;
    let (queue, wants_event) = (args.queue.clone(), args.wants_event);
    for step in earlier {
        args.wants_event = true;
        args = EnqueueArgs::after(&queue, enqueue_step(args, step)?, wants_event)?;
    }
    enqueue_step(args, last)
}

fn enqueue_step(args: EnqueueArgs, step: &Step) -> Enqueued {
    match step {
        Step::Device(checked) => args.submit_recorded(checked.submission()),
        Step::SvmCopy { to, from, size, .. } => {
            svm::copy(args, CL_COMMAND_COMMAND_BUFFER_KHR, false, Some(to.clone()), Some(from.clone()), *size)
        }
    }
}

pub fn info(buffer: &CommandBuffer, name: u32) -> Info {
    match name {
        CL_COMMAND_BUFFER_NUM_QUEUES_KHR => info::value(1u32),
        CL_COMMAND_BUFFER_QUEUES_KHR => info::handle(&buffer.queue),
        CL_COMMAND_BUFFER_REFERENCE_COUNT_KHR => info::references(buffer),
        CL_COMMAND_BUFFER_STATE_KHR => info::value(buffer.state()),
        CL_COMMAND_BUFFER_PROPERTIES_ARRAY_KHR => info::list(buffer.properties.iter().copied()),
        CL_COMMAND_BUFFER_CONTEXT_KHR => info::handle(&buffer.queue.context),
        _ => Err(CL_INVALID_VALUE),
    }
}
