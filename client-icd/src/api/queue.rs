//! Command queues, markers and barriers.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::QUEUE_FAMILIES;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{CreateQueue, Marker, SetDefaultDeviceQueue, reply};
use telecl_proto::{ClResult, ensure};

use super::properties::{pairs, value_of};
use super::{EnqueueArgs, Enqueued, Info, info};
use crate::objects::{Context, Device, Object, Queue, Submission};
use crate::session::LOST;

const HOST_FLAGS: u64 = CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | CL_QUEUE_PROFILING_ENABLE;
const DEVICE_FLAGS: u64 = CL_QUEUE_ON_DEVICE | CL_QUEUE_ON_DEVICE_DEFAULT;

/// Each hint's key and extension. Both take high, medium or low, as 1, 2 or 4.
const HINTS: [(u32, &str); 2] = [
    (CL_QUEUE_PRIORITY_KHR as u32, "cl_khr_priority_hints"),
    (CL_QUEUE_THROTTLE_KHR as u32, "cl_khr_throttle_hints"),
];

/// The keys of a family and of a queue in it.
const FAMILY: [u64; 2] = [CL_QUEUE_FAMILY_INTEL, CL_QUEUE_INDEX_INTEL];

pub fn create(context: Arc<Context>, device: Arc<Device>, flags: u64) -> ClResult<Arc<Queue>> {
    context.check_device(&device)?;
    ensure(flags & !HOST_FLAGS == 0, CL_INVALID_VALUE)?;
    make(context, device, flags, Vec::new(), Vec::new())
}

pub fn create_with_properties(
    context: Arc<Context>,
    device: Arc<Device>,
    properties: Vec<u64>,
) -> ClResult<Arc<Queue>> {
    context.check_device(&device)?;
    let pairs = pairs(&properties, CL_INVALID_VALUE).collect::<ClResult<Vec<_>>>()?;
    let find = |key: u32| value_of(&properties, key.into());
    let known = [CL_QUEUE_PROPERTIES, CL_QUEUE_SIZE, HINTS[0].0, HINTS[1].0].map(u64::from);
    ensure(pairs.iter().all(|(key, _)| known.contains(key) || FAMILY.contains(key)), CL_INVALID_VALUE)?;

    let flags = find(CL_QUEUE_PROPERTIES).unwrap_or(0);
    let on_device = flags & CL_QUEUE_ON_DEVICE != 0;
    let consistent = if on_device {
        flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0
    } else {
        flags & DEVICE_FLAGS == 0
    };
    ensure(flags & !(HOST_FLAGS | DEVICE_FLAGS) == 0 && consistent, CL_INVALID_VALUE)?;

    let mut forwarded = family_in(&properties, &device)?;
    for (key, extension) in HINTS {
        let Some(value) = find(key) else { continue };
        ensure([1, 2, 4].contains(&value), CL_INVALID_VALUE)?;
        ensure(!on_device, CL_INVALID_QUEUE_PROPERTIES)?;
        if device.has_extension(extension) {
            forwarded.extend([key.into(), value]);
        }
    }
    if let Some(size) = find(CL_QUEUE_SIZE) {
        let most = device.number(CL_DEVICE_QUEUE_ON_DEVICE_MAX_SIZE);
        // On a device without device-side queues, the error is for the unsupported property and not for the size.
        ensure(on_device && (size <= most || most == 0), CL_INVALID_VALUE)?;
        forwarded.extend([CL_QUEUE_SIZE.into(), size]);
    }
    make(context, device, flags, forwarded, properties)
}

/// The properties that choose a queue of a family, if there are any. The driver checks the index.
fn family_in(properties: &[u64], device: &Device) -> ClResult<Vec<u64>> {
    let families = || {
        let all = device
            .info
            .get(CL_DEVICE_QUEUE_FAMILY_PROPERTIES_INTEL)
            .ok()
            .filter(|_| device.has_extension(QUEUE_FAMILIES));
        all.map_or(0, |all| all.len() / size_of::<cl_queue_family_properties_intel>()) as u64
    };
    match FAMILY.map(|key| value_of(properties, key)) {
        [None, None] => Ok(Vec::new()),
        [Some(family), Some(index)] if family < families() => Ok(vec![FAMILY[0], family, FAMILY[1], index]),
        _ => Err(CL_INVALID_VALUE),
    }
}

fn make(
    context: Arc<Context>,
    device: Arc<Device>,
    flags: u64,
    forwarded: Vec<u64>,
    given: Vec<u64>,
) -> ClResult<Arc<Queue>> {
    let on_device = flags & CL_QUEUE_ON_DEVICE != 0;
    let supported = device.number(if on_device {
        CL_DEVICE_QUEUE_ON_DEVICE_PROPERTIES
    } else {
        CL_DEVICE_QUEUE_ON_HOST_PROPERTIES
    });
    ensure(flags & HOST_FLAGS & !supported == 0, CL_INVALID_QUEUE_PROPERTIES)?;
    let is_default = flags & CL_QUEUE_ON_DEVICE_DEFAULT != 0;
    if let Some(existing) = is_default.then(|| Queue::default_of(&context, &device)).flatten() {
        return Ok(existing);
    }
    let queue = Queue::new(&context, device, flags, given);
    let is_plain = forwarded.is_empty();
    let command = Body::CreateQueue(CreateQueue {
        id: queue.id(),
        context: context.id(),
        device: queue.device.id(),
        flags: queue.server_flags(),
        properties: forwarded,
    });
    if !on_device {
        return queue.site.session.post_or_call(command, !is_plain).map(|()| queue);
    }
    let Some(reply::Value::Answers(answers)) = queue.site.session.call(command)? else { return Err(LOST) };
    queue.size.get_or_init(|| answers.number(CL_QUEUE_SIZE) as u32);
    if is_default {
        queue.make_default();
    }
    Ok(queue)
}

pub fn set_default(context: Arc<Context>, device: Arc<Device>, queue: ClResult<Arc<Queue>>) -> ClResult {
    context.check_device(&device)?;
    ensure(device.number(CL_DEVICE_MAX_ON_DEVICE_QUEUES) > 0, CL_INVALID_OPERATION)?;
    let queue = queue?;
    ensure(
        queue.is_on_device() && Arc::ptr_eq(&queue.device, &device) && Arc::ptr_eq(&queue.context, &context),
        CL_INVALID_COMMAND_QUEUE,
    )?;
    queue.site.session.call(Body::SetDefaultDeviceQueue(SetDefaultDeviceQueue { queue: queue.id() }))?;
    queue.make_default();
    Ok(())
}

pub fn info(queue: &Queue, name: u32) -> Info {
    match name {
        CL_QUEUE_CONTEXT => info::handle(&queue.context),
        CL_QUEUE_DEVICE => info::handle(&queue.device),
        CL_QUEUE_REFERENCE_COUNT => info::references(queue),
        CL_QUEUE_PROPERTIES => info::value(queue.flags()),
        CL_QUEUE_PROPERTIES_ARRAY => info::list(queue.properties.iter().copied()),
        CL_QUEUE_SIZE => info::value(*queue.size.get().ok_or(CL_INVALID_COMMAND_QUEUE)?),
        CL_QUEUE_DEVICE_DEFAULT => {
            info::handle_or_null(Queue::default_of(&queue.context, &queue.device).as_ref())
        }
        _ if FAMILY.contains(&name.into()) && queue.device.has_extension(QUEUE_FAMILIES) => {
            info::value(value_of(&queue.properties, name.into()).unwrap_or(0) as u32)
        }
        _ => Err(CL_INVALID_VALUE),
    }
}

/// OpenCL 1.0's way to change a queue.
pub fn set_property(queue: &Queue, flags: u64, enable: bool) -> ClResult {
    ensure(flags & !HOST_FLAGS == 0, CL_INVALID_VALUE)?;
    ensure(!queue.is_on_device(), CL_INVALID_COMMAND_QUEUE)?;
    let wanted = if enable { queue.flags() | flags } else { queue.flags() & !flags };
    ensure(
        wanted & !queue.device.number(CL_DEVICE_QUEUE_ON_HOST_PROPERTIES) == 0,
        CL_INVALID_QUEUE_PROPERTIES,
    )?;
    if wanted == queue.flags() { Ok(()) } else { queue.change_flags(wanted) }
}

pub fn flush(queue: &Queue) -> ClResult {
    ensure(!queue.is_on_device(), CL_INVALID_COMMAND_QUEUE)?;
    queue.site.session.flush();
    ensure(!queue.site.session.is_lost(), LOST)
}

pub fn finish(queue: &Queue) -> ClResult {
    ensure(!queue.is_on_device(), CL_INVALID_COMMAND_QUEUE)?;
    queue.finish()
}

pub fn marker(args: EnqueueArgs, barrier: bool) -> Enqueued {
    let marker = Marker { after_all: args.waits.as_ref().is_ok_and(Vec::is_empty), barrier };
    args.submit(
        if barrier { CL_COMMAND_BARRIER } else { CL_COMMAND_MARKER },
        Submission::of(Work::Marker(marker)),
    )
}
