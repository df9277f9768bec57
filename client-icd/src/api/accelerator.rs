//! `cl_intel_accelerator`, whose one type of object sets up the built-in kernels for motion estimation.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::ACCELERATOR;
use telecl_proto::raw::RawBytes;
use telecl_proto::v1::CreateAccelerator;
use telecl_proto::v1::command::Body;
use telecl_proto::{ClResult, ensure};

use super::{Info, info};
use crate::objects::{Accelerator, Context, Object};

pub fn create(
    context: Arc<Context>,
    kind: u32,
    descriptor: Option<RawBytes<'_>>,
) -> ClResult<Arc<Accelerator>> {
    ensure(kind == CL_ACCELERATOR_TYPE_MOTION_ESTIMATION_INTEL, CL_INVALID_ACCELERATOR_TYPE_INTEL)?;
    ensure(context.has_extension(ACCELERATOR), CL_ACCELERATOR_TYPE_NOT_SUPPORTED_INTEL)?;
    let descriptor = descriptor.filter(|it| it.len() == size_of::<cl_motion_estimation_desc_intel>());
    let descriptor = descriptor.ok_or(CL_INVALID_ACCELERATOR_DESCRIPTOR_INTEL)?.to_vec().into();
    let accelerator = Accelerator::new(context, kind, descriptor);
    let command = Body::CreateAccelerator(CreateAccelerator {
        id: accelerator.id(),
        context: accelerator.context.id(),
        accelerator_type: kind,
        descriptor: accelerator.descriptor.clone(),
    });
    for site in accelerator.context.live_sites() {
        site.session.call(command.clone())?;
    }
    Ok(accelerator)
}

pub fn info(accelerator: &Accelerator, name: u32) -> Info {
    match name {
        CL_ACCELERATOR_DESCRIPTOR_INTEL => Ok(accelerator.descriptor.clone()),
        CL_ACCELERATOR_REFERENCE_COUNT_INTEL => info::references(accelerator),
        CL_ACCELERATOR_CONTEXT_INTEL => info::handle(&accelerator.context),
        CL_ACCELERATOR_TYPE_INTEL => info::value(accelerator.kind),
        _ => Err(CL_INVALID_VALUE),
    }
}
