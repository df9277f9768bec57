//! Zeroes new memory on a device, where an earlier client's bytes may still be. A CPU device's memory is the
//! worker's own, so it needs this only if the session's commands must give the same bytes when they are run again.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::CL_MEM_OBJECT_IMAGE3D;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;

use super::session_objects::SessionObjects;
use crate::driver::{Context, ImageShape, Location, Memory, Queue};
use crate::worker::objects::{HostQueue, NativeQueue, NativeSchedule};
use crate::worker::schedule::Work;

/// NVIDIA's driver fills a 3D image from the host, at 1 GB/s and before the call returns. From this size on,
/// only a first row is filled, and copies double it.
const DOUBLED_BYTES: usize = 1 << 20;

/// Runs the commands that `plan` gives, in order and before any later command of the context. They may also write
/// contents in place of the zeros.
pub fn zero(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    context: &Context,
    plan: impl FnOnce() -> ClResult<Vec<Work<NativeQueue>>>,
) -> ClResult {
    if context.has_only_cpus() && !objects.zeroes_all {
        return Ok(());
    }
    let queue = own_queue(objects, schedule, context)?;
    plan()?.into_iter().try_for_each(|work| schedule.zero(queue.clone(), work).map(drop))
}

/// The queue on which the worker gives a context's new memory its zeros or contents.
pub fn own_queue(
    objects: &mut SessionObjects,
    schedule: &mut NativeSchedule,
    context: &Context,
) -> ClResult<Rc<HostQueue>> {
    let existing =
        objects.zeroing_queues.iter().find(|zeroing| zeroing.driver.queue.context.key == context.key);
    Ok(match existing {
        Some(queue) => queue.clone(),
        None => {
            let queue = Queue::new(context.for_own_use(), context.device().clone(), 0, &[])?;
            let queue = objects.add_queue(schedule, Id::mint(), queue, 0);
            objects.zeroing_queues.push(queue.clone());
            queue
        }
    })
}

/// Zeroes a plain range of bytes. A longer pattern is quicker.
pub fn zero_bytes(place: Location) -> Vec<Work<NativeQueue>> {
    let pattern = 1 << place.extent().bytes().trailing_zeros().min(2);
    vec![Work::Fill { to: place, pattern: Bytes::from_static(&[0; 4][..pattern]) }]
}

pub fn zero_image(image: &Arc<Memory>, shape: &ImageShape) -> ClResult<Vec<Work<NativeQueue>>> {
    let levels = (0..).zip(shape.levels()).map(|(level, region)| zero_level(image, level, region));
    Ok(levels.collect::<ClResult<Vec<_>>>()?.into_iter().flatten().collect())
}

/// All of the level's pixels are `region`.
fn zero_level(image: &Arc<Memory>, level: u32, region: [usize; 3]) -> ClResult<Vec<Work<NativeQueue>>> {
    let at = |origin, region| Location::image(image.clone(), level, origin, region);
    let is_doubled =
        image.kind == CL_MEM_OBJECT_IMAGE3D && at([0; 3], region)?.extent().bytes() >= DOUBLED_BYTES;
    let mut blank = if is_doubled { [region[0], 1, 1] } else { region };
    // Any colour takes 16 bytes.
    let mut works = vec![Work::Fill { to: at([0; 3], blank)?, pattern: Bytes::from_static(&[0; 16]) }];
    for axis in [1, 2] {
        while blank[axis] < region[axis] {
            let (mut origin, mut more) = ([0; 3], blank);
            (origin[axis], more[axis]) = (blank[axis], blank[axis].min(region[axis] - blank[axis]));
            works.push(Work::Copy { from: at([0; 3], more)?, to: at(origin, more)? });
            blank[axis] += more[axis];
        }
    }
    Ok(works)
}
