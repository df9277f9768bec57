//! What the worker keeps for one emulated slab.

use std::cell::RefCell;
use std::sync::Arc;

use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use telecl_proto::ClResult;
use telecl_proto::mirror::PAGE;
use telecl_proto::sys::{MmapMut, map_zeroed};

use crate::driver::{Memory, Slab};
use crate::worker::digest::Digest;

pub struct Replica {
    pub slab: Arc<Slab>,
    /// What the client is known to have, in whole pages. They cost nothing until they are written.
    pub bytes: RefCell<MmapMut>,
    /// On the device: the digest of each of those pages.
    pub digests: Arc<Memory>,
}

/// What the digests of a slab take of the device's memory.
pub fn digest_bytes(slab_bytes: usize) -> usize {
    slab_bytes.div_ceil(PAGE) * size_of::<Digest>()
}

impl Replica {
    pub fn new(slab: Arc<Slab>) -> ClResult<Self> {
        let bytes = map_zeroed(slab.size.next_multiple_of(PAGE)).map_err(|_| CL_OUT_OF_HOST_MEMORY)?.into();
        let digests = Memory::scratch(slab.context(), digest_bytes(slab.size))?;
        Ok(Self { slab, bytes, digests })
    }
}
