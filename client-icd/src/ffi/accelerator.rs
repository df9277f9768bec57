//! `cl_intel_accelerator`.

use std::ffi::c_void;

use opencl_sys::*;

use super::args::*;
use super::pointers::*;
use crate::api::accelerator;
use crate::objects::Accelerator;
use crate::objects::handle::publish;

references!(Accelerator, clRetainAcceleratorINTEL, clReleaseAcceleratorINTEL);
query!(clGetAcceleratorInfoINTEL, accelerator::info);

creations!(
    fn clCreateAcceleratorINTEL(
        context: cl_context,
        kind: cl_uint,
        size: usize,
        #[InBytes(size)] descriptor: *const c_void,
    ) {
        accelerator::create(get(context)?, kind, descriptor.raw()).map(publish)
    }
);
