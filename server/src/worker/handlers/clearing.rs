//! Zeroing new memory on a device, where an earlier client's bytes may still be. A CPU device needs none
//! of this: its memory is the worker's own, which the operating system has cleared.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout};
use telecl_proto::v1::Id;

use super::Handlers;
use crate::driver::{Context, Location, Queue};
use crate::worker::schedule::{HostQueue, Work};

impl Handlers {
    /// A queue goes once its context has no other user.
    pub(super) fn forget_idle_clearers(&mut self) {
        self.clearers.retain(|queue| Arc::strong_count(&queue.driver.context) > 1);
    }

    /// Has the place that `locate` gives zeroed before any later command of the context runs.
    pub(super) fn clear(
        &mut self,
        context: &Arc<Context>,
        locate: impl FnOnce() -> ClResult<Location>,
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
        let place = locate()?;
        // Any colour takes 16 bytes, and a longer pattern is quicker.
        let pattern = if place.check_linear().is_ok() {
            1 << place.extent().bytes().trailing_zeros().min(2)
        } else {
            16
        };
        self.schedule.clear(queue, Work::Fill(place, Bytes::from_static(&[0; 16][..pattern])))
    }
}

pub(super) fn all_of(size: usize) -> ClResult<Layout> {
    Extent::linear(size).map(Layout::packed)
}
