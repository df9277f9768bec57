//! Launching kernels. A launch's shape is what decides whether the driver accepts it: its device, its local size and
//! the like. The first launch of each shape waits for the driver's verdict, and later ones do not.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::answers::number;
use telecl_proto::packed_launch::Header;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::query_kernel::Query;
use telecl_proto::v1::{Launch, LocalSizeQuery};
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, Info, kernel};
use crate::objects::{Kernel, Object, Queue, Range, Sizes, Submission, Variant};
use crate::trace;

/// A launch as a command carries it.
enum Form {
    Packed(Vec<u8>),
    Nested(Box<Launch>),
}

impl From<Form> for Submission {
    fn from(form: Form) -> Self {
        Self::of(match form {
            Form::Packed(packed) => Work::PackedLaunch(packed.into()),
            Form::Nested(launch) => Work::Launch(*launch),
        })
    }
}

fn form(args: &EnqueueArgs, kernel: &Kernel, variant: &Variant, range: &Range) -> ClResult<(Form, Sizes)> {
    let (program, index) = (kernel.program.handle().id, variant.function.index);
    let (dimensions, ranges) = (range.dimensions, [range.offset, range.global, range.local]);
    if let Some((packed, sizes)) = args.pack(kernel, &Header { program, index, dimensions, ranges }) {
        return Ok((Form::Packed(packed), sizes));
    }
    let (bound, [offset, global, local]) =
        (args.bind(kernel, variant)?, ranges.map(|range| range.map(Into::into)));
    let sizes = Sizes::of(&bound)?;
    let launch = Launch { kernel: Some(bound), dimensions: dimensions as u32, offset, global, local };
    Ok((Form::Nested(launch.into()), sizes))
}

pub fn launch(args: EnqueueArgs, command_type: u32, kernel: Arc<Kernel>, range: ClResult<Range>) -> Enqueued {
    args.context().check_same(&kernel.program.context)?;
    let range = range?;
    range.check(&args.queue)?;
    let variant = kernel.variant_for(&args.queue.device)?;
    let (form, Sizes { local_bytes, values: value_sizes }) = form(&args, &kernel, variant, &range)?;
    let shape = range.shape(&args.queue, variant, value_sizes);
    // The worker cannot get this error from the driver in time if it has to hold the launch back, so the client
    // checks it.
    ensure(
        !(shape.is_ragged
            && range.local.is_some()
            && kernel.program.needs_uniform_groups(&args.queue.device)),
        CL_INVALID_WORK_GROUP_SIZE,
    )?;
    // The driver checks a motion estimation's images and the sizes of its buffers, which no shape shows.
    let needs_reply =
        !variant.is_proven(&shape, &args.queue.device, local_bytes) || kernel.takes_accelerator();
    let build = variant.unfinished_build(needs_reply)?;
    if let Form::Packed(packed) = &form
        && !needs_reply
        && build.is_none()
        && args.submit_plain(packed)?
    {
        return Ok(None);
    }
    let (waits, device) = (Vec::from_iter(build), needs_reply.then(|| args.queue.device.clone()));
    let label = trace::is_on().then(|| String::from_utf8_lossy(&kernel.description().name).into_owned());
    let event = args.submit(command_type, Submission { needs_reply, waits, label, ..form.into() })?;
    if let Some(device) = device {
        variant.note_proven(shape, &device, local_bytes);
    }
    Ok(event)
}

/// Records a launch. The driver gives its verdict only on one that it is to run, so the client checks what it can.
pub fn record(args: EnqueueArgs, kernel: &Kernel, range: &Range) -> Enqueued {
    let variant = check_for_recording(&args.queue, kernel, range)?;
    // Older drivers do not take the size that a kernel requires for one that has been left out.
    let range = &Range { local: range.local.or(required_group(variant)), ..*range };
    let (form, Sizes { local_bytes, .. }) = form(&args, kernel, variant, range)?;
    ensure(local_bytes <= args.queue.device.number(CL_DEVICE_LOCAL_MEM_SIZE), CL_OUT_OF_RESOURCES)?;
    variant.unfinished_build(true)?;
    args.submit(CL_COMMAND_NDRANGE_KERNEL, if range.is_empty() { nothing() } else { form.into() })
}

fn required_group(variant: &Variant) -> Option<[usize; 3]> {
    variant.function.required_group.filter(|sides| sides[0] != 0)
}

/// Checks all but the arguments.
pub fn check_for_recording<'a>(queue: &Queue, kernel: &'a Kernel, range: &Range) -> ClResult<&'a Variant> {
    queue.context.check_same(&kernel.program.context)?;
    range.check(queue)?;
    let (device, variant) = (&queue.device, kernel.variant_for(&queue.device)?);
    ensure(variant.built.index_of(&variant.site, device).is_some(), CL_INVALID_PROGRAM_EXECUTABLE)?;
    let required = required_group(variant);
    let Some(local) = range.local.or(required) else { return Ok(variant) };
    let local = std::array::from_fn(|axis| if axis < range.dimensions { local[axis] } else { 1 });
    // NVIDIA's driver runs larger groups than it reports for a kernel, so the limit is the device's.
    let items = local.iter().fold(1u64, |items, &side| items.saturating_mul(side as u64));
    let may_be_ragged = || {
        let has_them = device.info.get(CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT).map(|it| number(&it) != 0);
        has_them != Ok(false) && !kernel.program.needs_uniform_groups(device)
    };
    let most = device.info.sizes(CL_DEVICE_MAX_WORK_ITEM_SIZES);
    ensure(required.is_none_or(|it| it == local), CL_INVALID_WORK_GROUP_SIZE)?;
    ensure(local.iter().zip(most).all(|(&side, most)| side as u64 <= most), CL_INVALID_WORK_ITEM_SIZE)?;
    let fits = (1..=device.number(CL_DEVICE_MAX_WORK_GROUP_SIZE)).contains(&items);
    ensure(fits && (!range.is_ragged(variant) || may_be_ragged()), CL_INVALID_WORK_GROUP_SIZE)
        .map(|()| variant)
}

pub fn suggested_local_size(queue: &Queue, kernel: &Kernel, range: ClResult<Range>) -> Info {
    ensure(queue.device.has_extension("cl_khr_suggested_local_work_size"), CL_INVALID_OPERATION)?;
    queue.context.check_same(&kernel.program.context)?;
    let Range { dimensions, offset, global, .. } = range?;
    let query = LocalSizeQuery {
        queue: queue.id(),
        dimensions: dimensions as u32,
        offset: offset.map(Into::into),
        global: global.map(Into::into),
    };
    kernel::ask(kernel, &queue.device, Query::SuggestedLocalSize(query))
}
