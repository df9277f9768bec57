//! Samplers.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::Id;

use super::handle::object;
use super::{Context, Handle};

pub struct Sampler {
    handle: Handle,
    pub context: Arc<Context>,
    pub normalized_coords: bool,
    pub addressing_mode: u32,
    pub filter_mode: u32,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
}
object!(Sampler, CL_INVALID_SAMPLER);

impl Sampler {
    /// With the specification's defaults.
    pub fn new(context: Arc<Context>, properties: Vec<u64>) -> Self {
        Self {
            handle: Handle::new::<Self>(Id::mint()),
            context,
            normalized_coords: true,
            addressing_mode: CL_ADDRESS_CLAMP,
            filter_mode: CL_FILTER_NEAREST,
            properties,
        }
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        self.context.sites.iter().for_each(|site| site.session.release(self.handle.id));
    }
}
