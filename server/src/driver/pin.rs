//! Has a GPU's driver lock the worker's pages, which makes its copies ten times as fast and keeps them
//! from blocking. OpenCL has no call for that, but mapping a buffer that lies over the pages does it.

use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;

use super::api::{create, functions};
use super::context::Context;
use super::queue::{self, Queue};

// A later pin of the same pages would be lost with this one, so its release is not deferred.
owned!(Buffer, cl_mem, clReleaseMemObject);

/// It keeps the driver's context alive, but not the `Context`. Drop it only while no transfer uses the pages.
pub struct Pin {
    queue: queue::Handle,
    buffer: Buffer,
    mapped: usize,
}

impl Pin {
    /// # Safety
    /// The memory at these addresses stays mapped for ever.
    pub(super) unsafe fn new(context: &Arc<Context>, memory: Range<usize>) -> ClResult<Self> {
        let queue = Queue::new(context.clone(), context.device().clone(), 0, &[])?.into_handle();
        let (start, size) = (memory.start as _, memory.len());
        let buffer = Buffer(create(|code| {
            // SAFETY: the caller promises that the memory outlasts the buffer, which no command but the map uses.
            Ok(unsafe { cl!(clCreateBuffer(context.raw(), CL_MEM_USE_HOST_PTR, size, start, code)) })
        })?);
        let (on, flags, none) = (queue.0, CL_MAP_WRITE_INVALIDATE_REGION, null_mut());
        let mapped = create(|code| {
            // SAFETY: this map invalidates instead of copying, so the driver does not write to the memory.
            Ok(unsafe {
                cl!(clEnqueueMapBuffer(on, buffer.0, CL_TRUE, flags, 0, size, 0, null(), none, code))
            })
        })?;
        Ok(Self { queue, buffer, mapped: mapped as usize })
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
