//! A command buffer's launches, and `cl_khr_command_buffer_mutable_dispatch`, which changes them.

use std::sync::Arc;

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::{ClResult, ensure};

use super::command_buffer::{ALL_ASSERTS, RecordArgs};
use super::{EnqueueArgs, Info, info, kernel, launch, properties};
use crate::capabilities::MUTABLE_FIELDS;
use crate::objects::{CommandBuffer, Dispatch, Kernel, MutableCommand, Object, Range, Recorded, Step};

/// Returns the launch's synchronisation point, and its handle if the program wants that.
pub fn record(
    args: RecordArgs,
    kernel: Arc<Kernel>,
    range: ClResult<Range>,
) -> ClResult<(u32, Option<usize>)> {
    let RecordArgs { buffer, properties, wants_handle } = args;
    let (mut fields, mut asserts) = (None, buffer.asserts);
    for pair in properties::pairs(&properties, CL_INVALID_VALUE) {
        match pair? {
            (CL_MUTABLE_DISPATCH_UPDATABLE_FIELDS_KHR, value) if value & !MUTABLE_FIELDS == 0 => {
                fields = Some(value)
            }
            (CL_MUTABLE_DISPATCH_ASSERTS_KHR, value) if value & !ALL_ASSERTS == 0 => asserts |= value,
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    let range = range?;
    ensure(asserts == 0 || range.local.is_some(), CL_INVALID_VALUE)?;
    let may_defer = buffer.is_mutable && fields.is_some_and(|it| it & CL_MUTABLE_DISPATCH_ARGUMENTS_KHR != 0);
    let own = kernel::clone(&kernel);
    let command = MutableCommand::new(&buffer, kernel, properties, fields.unwrap_or(MUTABLE_FIELDS));
    let recorded = check(&buffer, Dispatch { command: command.clone(), kernel: own, range })?;
    ensure(recorded.step.is_some() || may_defer, CL_INVALID_KERNEL_ARGS)?;
    Ok((buffer.add(recorded)?, wants_handle.then(|| command.lend()).transpose()?))
}

fn check(buffer: &CommandBuffer, dispatch: Dispatch) -> ClResult<Recorded> {
    let Dispatch { kernel, range, .. } = &dispatch;
    let step = if kernel.arguments.lock().iter().all(Option::is_some) {
        Some(
            Step::Device(EnqueueArgs::record(&buffer.queue, |args| launch::record(args, kernel, range))?)
                .into(),
        )
    } else {
        launch::check_for_recording(&buffer.queue, kernel, range).map(|_| None)?
    };
    Ok(Recorded { step, dispatch: Some(dispatch) })
}

/// One call's changes. None takes effect before `commit`.
pub struct Update {
    buffer: Arc<CommandBuffer>,
    /// By the launch's handle.
    changed: FxHashMap<usize, Dispatch>,
}

impl Update {
    pub fn begin(buffer: Arc<CommandBuffer>) -> ClResult<Self> {
        ensure(buffer.is_mutable && buffer.is_finalized(), CL_INVALID_OPERATION)?;
        Ok(Self { buffer, changed: FxHashMap::default() })
    }

    /// Gives a copy of a launch, in which the caller may change these fields. `dimensions` may be 0.
    pub fn edit(
        &mut self,
        command: &Arc<MutableCommand>,
        fields: u64,
        dimensions: usize,
    ) -> ClResult<&mut Dispatch> {
        let present = self.buffer.dispatch(command)?;
        let keeps_dimensions = dimensions == 0 || dimensions == present.range.dimensions;
        ensure(keeps_dimensions && fields & !command.fields == 0, CL_INVALID_OPERATION)?;
        let copy = || Dispatch { kernel: kernel::clone(&present.kernel), ..present };
        Ok(self.changed.entry(command.address()).or_insert_with(copy))
    }

    pub fn commit(self) -> ClResult {
        let Self { buffer, changed } = self;
        let check = |dispatch: Dispatch| {
            let variant = dispatch.kernel.variant_for(&buffer.queue.device)?;
            let before = buffer.dispatch(&dispatch.command)?.range;
            ensure(before.is_ragged(variant) == dispatch.range.is_ragged(variant), CL_INVALID_OPERATION)?;
            check(&buffer, dispatch)
        };
        buffer.update(changed.into_values().map(check).collect::<ClResult<_>>()?)
    }
}

pub fn info(command: &Arc<MutableCommand>, name: u32) -> Info {
    let buffer = command.buffer.upgrade().ok_or(CL_INVALID_MUTABLE_COMMAND_KHR)?;
    let range = buffer.dispatch(command)?.range;
    let sizes =
        |sizes: Option<[usize; 3]>| info::list(sizes.unwrap_or_default().into_iter().take(range.dimensions));
    match name {
        CL_MUTABLE_COMMAND_COMMAND_QUEUE_KHR => info::handle(&buffer.queue),
        CL_MUTABLE_COMMAND_COMMAND_BUFFER_KHR => info::handle(&buffer),
        CL_MUTABLE_COMMAND_COMMAND_TYPE_KHR => info::value(CL_COMMAND_NDRANGE_KERNEL),
        CL_MUTABLE_COMMAND_PROPERTIES_ARRAY_KHR => info::list(command.properties.iter().copied()),
        CL_MUTABLE_DISPATCH_KERNEL_KHR => info::handle(&command.kernel),
        CL_MUTABLE_DISPATCH_DIMENSIONS_KHR => info::value(range.dimensions as u32),
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_OFFSET_KHR => sizes(range.offset),
        CL_MUTABLE_DISPATCH_GLOBAL_WORK_SIZE_KHR => sizes(range.global),
        CL_MUTABLE_DISPATCH_LOCAL_WORK_SIZE_KHR => sizes(range.local),
        _ => Err(CL_INVALID_VALUE),
    }
}
