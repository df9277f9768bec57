//! Zeroing new memory on a device, where an earlier client's bytes may still be. A CPU device needs none
//! of this: its memory is the worker's own, which the operating system has cleared.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::CL_MEM_OBJECT_IMAGE3D;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;

use super::Handlers;
use crate::driver::{Context, Location, Memory, Queue, unpin_released_contexts};
use crate::worker::schedule::{HostQueue, Work};

/// NVIDIA's driver fills a 3D image from the host, at 1 GB/s and before the call returns. From this size on,
/// only a first row is filled, and copies double it.
const DOUBLED_BYTES: usize = 1 << 20;

impl Handlers {
    /// Drops what the worker has made for itself in contexts that have no other user left. That can come
    /// about with any command's end, and not only with a release.
    pub fn free_released_contexts(&mut self) {
        self.clearers.retain(|queue| Arc::strong_count(&queue.driver.context) > 1);
        unpin_released_contexts();
    }

    /// Runs the commands that `plan` gives, in order and before any later command of the context.
    pub(super) fn clear(
        &mut self,
        context: &Arc<Context>,
        plan: impl FnOnce() -> ClResult<Vec<Work>>,
    ) -> ClResult {
        if context.devices.iter().all(|device| device.is_cpu()) {
            return Ok(());
        }
        let queue = match self.clearers.iter().find(|queue| Arc::ptr_eq(&queue.driver.context, context)) {
            Some(queue) => queue.clone(),
            None => {
                let driver = Queue::new(context.clone(), context.device().clone(), 0, &[])?;
                self.clearers.push(Rc::new(HostQueue::new(Id::mint(), driver, 0)));
                self.clearers[self.clearers.len() - 1].clone()
            }
        };
        plan()?.into_iter().try_for_each(|work| self.schedule.clear(queue.clone(), work))
    }
}

/// Zeroes a plain range of bytes. A longer pattern is quicker.
pub(super) fn zero_bytes(place: Location) -> Vec<Work> {
    let pattern = 1 << place.extent().bytes().trailing_zeros().min(2);
    vec![Work::Fill(place, Bytes::from_static(&[0; 4][..pattern]))]
}

/// Zeroes an image, all of whose pixels are `region`.
pub(super) fn zero_image(image: &Arc<Memory>, region: [usize; 3]) -> ClResult<Vec<Work>> {
    let at = |origin, region| Location::image(image.clone(), origin, region);
    let is_doubled =
        image.kind == CL_MEM_OBJECT_IMAGE3D && at([0; 3], region)?.extent().bytes() >= DOUBLED_BYTES;
    let mut blank = if is_doubled { [region[0], 1, 1] } else { region };
    // Any colour takes 16 bytes.
    let mut works = vec![Work::Fill(at([0; 3], blank)?, Bytes::from_static(&[0; 16]))];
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
