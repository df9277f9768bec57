//! The objects of `cl_intel_accelerator`.

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::api::create;
use super::context::Context;
use super::release;

pub struct Accelerator {
    /// The driver's handle.
    pub(super) address: usize,
    /// Intel's driver keeps a pointer to this, and no copy.
    descriptor: Vec<u32>,
    release: unsafe extern "C" fn(cl_accelerator_intel) -> cl_int,
}

impl Accelerator {
    pub fn new(context: &Context, kind: u32, descriptor: &[u8]) -> ClResult<Self> {
        let (make, release) = (
            context.function(|all| all.create_accelerator)?,
            context.function(|all| all.release_accelerator)?,
        );
        // The only type has a descriptor of four numbers. The copy is aligned for them.
        ensure(kind == CL_ACCELERATOR_TYPE_MOTION_ESTIMATION_INTEL, CL_INVALID_ACCELERATOR_TYPE_INTEL)?;
        ensure(descriptor.len() == size_of::<[u32; 4]>(), CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL)?;
        let words: Vec<_> = descriptor.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let raw = create(|code| {
            // SAFETY: the descriptor is passed with its size, and is kept for as long as the object.
            Ok(unsafe { make(context.raw(), kind, descriptor.len(), words.as_ptr().cast(), code) })
        })?;
        Ok(Self { address: raw as usize, descriptor: words, release })
    }
}

impl Drop for Accelerator {
    fn drop(&mut self) {
        let (address, release, descriptor) =
            (self.address, self.release, std::mem::take(&mut self.descriptor));
        release::defer(move || {
            // SAFETY: this is the reference that the value owns.
            unsafe { release(address as _) };
            drop(descriptor);
        });
    }
}
