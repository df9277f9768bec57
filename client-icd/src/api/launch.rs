//! Launching kernels. A launch's shape is what decides whether the driver accepts it: its device, its local size and
//! the like. The first launch of each shape waits for the driver's verdict, and later ones do not.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::packed_launch::Header;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::query_kernel::Query;
use telecl_proto::v1::{Launch, LocalSizeQuery};
use telecl_proto::{ClResult, ensure};

use super::{EnqueueArgs, Enqueued, Info, kernel};
use crate::objects::{Kernel, Object, Queue, Shape, Sizes, Submission, Variant};
use crate::trace;

/// The work-items of a launch. Each array is `None` where the program passed null, and has 0 beyond `dimensions`.
pub struct Range {
    pub dimensions: usize,
    pub offset: Option<[usize; 3]>,
    pub global: Option<[usize; 3]>,
    pub local: Option<[usize; 3]>,
}

impl Range {
    pub const TASK: Self =
        Self { dimensions: 1, offset: None, global: Some([1, 0, 0]), local: Some([1, 0, 0]) };

    /// Checks the limits that the client knows without asking the driver.
    fn check(&self, queue: &Queue) -> ClResult {
        let most = usize::MAX >> 64u64.saturating_sub(queue.device.address_bits).min(32);
        let (global, offset) = (self.global.unwrap_or_default(), self.offset.unwrap_or_default());
        ensure(global.iter().all(|&side| side <= most), CL_INVALID_GLOBAL_WORK_SIZE)?;
        ensure(
            global.iter().zip(offset).all(|(side, offset)| offset <= most - side),
            CL_INVALID_GLOBAL_OFFSET,
        )
    }

    fn shape(&self, queue: &Queue, variant: &Variant, value_sizes: u64) -> Shape {
        let global = &self.global.unwrap_or_default()[..self.dimensions];
        let local = self.local.or(variant.function.required_group).unwrap_or_default();
        // Grids have limits of about 2^31 items along the first axis, and of 2^16 groups along the others.
        let magnitude = |axis: usize, ordinary: u32| {
            global.get(axis).map_or(0, |side| side.ilog2().saturating_sub(ordinary))
        };
        Shape {
            device: queue.device.id(),
            dimensions: self.dimensions,
            local: self.local,
            is_ragged: global.iter().zip(local).any(|(side, group)| group != 0 && side % group != 0),
            magnitudes: (!global.contains(&0))
                .then(|| [magnitude(0, 30), magnitude(1, 15), magnitude(2, 15)]),
            value_sizes,
        }
    }
}

/// A launch as a command carries it.
enum Form {
    Packed(Vec<u8>),
    Nested(Box<Launch>),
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
    let needs_reply = !variant.is_proven(&shape, &args.queue.device, local_bytes);
    let build = variant.unfinished_build(needs_reply)?;
    let work = match form {
        Form::Packed(packed) if !needs_reply && build.is_none() && args.submit_plain(&packed)? => {
            return Ok(None);
        }
        Form::Packed(packed) => Work::PackedLaunch(packed.into()),
        Form::Nested(launch) => Work::Launch(*launch),
    };
    let (waits, device) = (Vec::from_iter(build), needs_reply.then(|| args.queue.device.clone()));
    let label = trace::is_on().then(|| String::from_utf8_lossy(&kernel.description().name).into_owned());
    let event =
        args.submit(command_type, Submission { needs_reply, waits, label, ..Submission::of(work) })?;
    if let Some(device) = device {
        variant.note_proven(shape, &device, local_bytes);
    }
    Ok(event)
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
