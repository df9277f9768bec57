//! Having a GPU's driver lock the worker's pages, which makes its copies ten times as fast and keeps them
//! from blocking. Mapping a buffer that lies over them does that.

use std::ptr::{null, null_mut};
use std::sync::{Arc, Weak};

use opencl_sys::*;
use parking_lot::Mutex;
use telecl_proto::ClResult;

use super::api::{create, functions};
use super::{Context, Pool, Queue, queue};

owned!(Buffer, cl_mem, clReleaseMemObject);

/// It keeps the driver's context, but not the `Context`. Drop it only while no transfer uses the pages.
pub struct Pin {
    queue: queue::Handle,
    buffer: Buffer,
    mapped: usize,
}

impl Pin {
    /// # Safety
    /// The memory stays mapped for ever.
    pub(super) unsafe fn new(context: &Arc<Context>, address: usize, size: usize) -> ClResult<Self> {
        let queue = Queue::new(context.clone(), context.device().clone(), 0, &[])?.into_handle();
        // SAFETY: by the caller's promise. No command uses the buffer, and the map invalidates
        // instead of copying, so the driver does not write to the memory through it.
        unsafe {
            let buffer = Buffer(create(|code| {
                Ok(cl!(clCreateBuffer(context.raw(), CL_MEM_USE_HOST_PTR, size, address as _, code)))
            })?);
            let (on, flags, none) = (queue.0, CL_MAP_WRITE_INVALIDATE_REGION, null_mut());
            let mapped = create(|code| {
                Ok(cl!(clEnqueueMapBuffer(on, buffer.0, CL_TRUE, flags, 0, size, 0, null(), none, code)))
            })?;
            Ok(Self { queue, buffer, mapped: mapped as usize })
        }
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Some(unmap) = functions().and_then(|table| table.clEnqueueUnmapMemObject) {
            // SAFETY: this is the pointer that mapping the buffer gave.
            unsafe { unmap(self.queue.0, self.buffer.0, self.mapped as _, 0, null(), null_mut()) };
        }
    }
}

/// The staging pools' pins. They are the process's, as the pools are, since on NVIDIA's driver one context's
/// pin serves all the others, and dropping it unlocks the pages for all.
static STAGING: Mutex<Staging> = Mutex::new(Staging { pins: Vec::new(), transfers: 0 });

struct Staging {
    /// For each context and pool. Memory that cannot be pinned is only slower, and is not tried again.
    pins: Vec<(Weak<Context>, &'static Pool, Option<Pin>)>,
    /// How many `PinUse`s there are.
    transfers: usize,
}

/// Keeps the pools pinned while a transfer may be using one.
pub(super) struct PinUse(());

impl PinUse {
    /// Pins the pool for the queue's context, unless that has been done or the device is the CPU.
    pub fn new(queue: &Queue, pool: &'static Pool) -> Option<Self> {
        let (context, mut staging) = (&queue.context, (!queue.device.is_cpu()).then(|| STAGING.lock())?);
        let is_pinned = staging
            .pins
            .iter()
            .any(|(owner, pinned, _)| owner.as_ptr() == Arc::as_ptr(context) && std::ptr::eq(*pinned, pool));
        if !is_pinned {
            staging.pins.push((Arc::downgrade(context), pool, pool.pin(context).ok()));
        }
        staging.transfers += 1;
        Some(Self(()))
    }
}

impl Drop for PinUse {
    fn drop(&mut self) {
        STAGING.lock().transfers -= 1;
    }
}

/// Lets the driver free the contexts that only their pins keep, unless a transfer is using a pool. All pins
/// go, and each other context pins again at its next transfer.
pub fn unpin_released_contexts() {
    let mut staging = STAGING.lock();
    if staging.transfers == 0 && staging.pins.iter().any(|(context, ..)| context.strong_count() == 0) {
        staging.pins.clear();
    }
}
