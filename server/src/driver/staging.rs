//! Fixed pools of memory between the wire and the device. They bound what any transfer costs.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use telecl_proto::ClResult;
use telecl_proto::limits::CHUNK_BYTES;

use super::api::create;
use super::{Context, Queue};

/// Lives as long as the process. Its pages cost nothing until they are used.
pub struct Pool {
    address: usize,
    slots: usize,
    /// The slot freed last is taken first, while it is still in the cache.
    free: Mutex<Vec<usize>>,
}

/// Room for one chunk.
pub struct Slot {
    pool: &'static Pool,
    index: usize,
}

impl Pool {
    pub fn new(slots: usize) -> io::Result<&'static Self> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, wherever the kernel likes.
        let address =
            unsafe { mmap_anonymous(null_mut(), slots * CHUNK_BYTES, protection, MapFlags::PRIVATE) }?
                as usize;
        Ok(Box::leak(Box::new(Self { address, slots, free: Mutex::new((0..slots).rev().collect()) })))
    }

    /// A slot, if more than `reserve` are free.
    pub fn take(&'static self, reserve: usize) -> Option<Slot> {
        let mut free = self.free.lock();
        (free.len() > reserve).then(|| free.pop())?.map(|index| Slot { pool: self, index })
    }

    /// Has a GPU's driver lock the pool's pages, which makes its copies ten times as fast and keeps
    /// them from blocking. Mapping a buffer that lies over the pool does that.
    pub fn pin(&'static self, context: &Arc<Context>) -> ClResult<Pin> {
        let (host, size) = (self.address as *mut _, self.slots * CHUNK_BYTES);
        let queue = Queue::new(context.clone(), context.device().clone(), 0, &[])?;
        // SAFETY: the pool is never unmapped. No command uses the buffer, and the map invalidates
        // instead of copying, so the driver does not write to the pool through it.
        unsafe {
            let buffer = Buffer(create(|code| {
                Ok(cl!(clCreateBuffer(context.raw(), CL_MEM_USE_HOST_PTR, size, host, code)))
            })?);
            let flags = CL_MAP_WRITE_INVALIDATE_REGION;
            create(|code| {
                Ok(cl!(clEnqueueMapBuffer(
                    queue.raw(),
                    buffer.0,
                    CL_TRUE,
                    flags,
                    0,
                    size,
                    0,
                    null(),
                    null_mut(),
                    code
                )))
            })?;
            Ok(Pin { _buffer: buffer })
        }
    }
}

owned!(Buffer, cl_mem, clReleaseMemObject);

/// Keeps a pool pinned. Drop it only while no transfer uses the pool.
pub struct Pin {
    _buffer: Buffer,
}

impl Slot {
    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            (self.pool.address + self.index * CHUNK_BYTES) as *mut u8,
            CHUNK_BYTES,
        )
    }
}

impl Deref for Slot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the slot is this value's alone, inside a mapping that is never removed.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.free.lock().push(self.index);
    }
}
