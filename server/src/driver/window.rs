//! Windows: parts of the memory shared with a client on this machine, which the device copies to and from directly.
//!
//! The worker itself never reads or writes a window. It only gives the address to the driver.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use opencl_sys::{CL_INVALID_VALUE, CL_OUT_OF_HOST_MEMORY};
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::shared::{Arena, WINDOWS};
use telecl_proto::{ClResult, ensure};

use super::context::Context;
use super::pin::Pin;
use super::release;
use crate::sys::mappings::map_for_ever;

pub struct Window {
    pub(super) address: usize,
    /// Where it lies in the arena's file.
    range: Range<usize>,
    arena: Arc<Arena>,
    /// Memory that is not pinned is only slower.
    pin: OnceLock<Option<Pin>>,
}

impl Window {
    pub fn new(arena: Arc<Arena>, range: Range<usize>) -> ClResult<Self> {
        let is_inside = WINDOWS.start <= range.start && range.start < range.end && range.end <= WINDOWS.end;
        ensure(is_inside && range.start.is_multiple_of(SLAB_ALIGNMENT), CL_INVALID_VALUE)?;
        // The mapping is never removed, so that the driver cannot take a later one for memory that it has pinned.
        let address = map_for_ever(&*arena, range.clone()).map_err(|_| CL_OUT_OF_HOST_MEMORY)?;
        Ok(Self { address, range, arena, pin: OnceLock::new() })
    }

    pub fn pin(&self, context: &Arc<Context>) {
        // SAFETY: the memory stays mapped for ever.
        let pin = || unsafe { Pin::new(context, self.address..self.address + self.size()) }.ok();
        self.pin.get_or_init(|| (!context.device().is_cpu()).then(pin).flatten());
    }

    /// Pins it with the releases that have been put off, unless it has been dropped by then.
    pub fn pin_later(self: &Arc<Self>, context: &Arc<Context>) {
        let (window, context) = (Arc::downgrade(self), Arc::downgrade(context));
        release::defer(move || {
            if let Some((window, context)) = window.upgrade().zip(context.upgrade()) {
                window.pin(&context);
            }
        });
    }

    pub fn size(&self) -> usize {
        self.range.len()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        let (pin, arena, range) = (self.pin.take(), self.arena.clone(), self.range.clone());
        release::defer(move || {
            drop(pin);
            arena.discard(&range);
        });
    }
}
