//! The objects of `cl_intel_accelerator`.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::CL_INVALID_ACCELERATOR_INTEL;
use telecl_proto::v1::Id;

use super::handle::object;
use super::{Context, Handle};

pub struct Accelerator {
    handle: Handle,
    pub context: Arc<Context>,
    pub kind: u32,
    pub descriptor: Bytes,
}
object!(Accelerator, CL_INVALID_ACCELERATOR_INTEL);

impl Accelerator {
    pub fn new(context: Arc<Context>, kind: u32, descriptor: Bytes) -> Arc<Self> {
        Arc::new(Self { handle: Handle::new::<Self>(Id::mint()), context, kind, descriptor })
    }
}

impl Drop for Accelerator {
    fn drop(&mut self) {
        self.context.sites.iter().for_each(|site| site.session.release(self.handle.id));
    }
}
