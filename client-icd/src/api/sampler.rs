//! Samplers.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::MIPMAPS;
use telecl_proto::v1::CreateSampler;
use telecl_proto::v1::command::Body;
use telecl_proto::{ClResult, ensure};

use super::properties::{pairs, value_of};
use super::{Info, info};
use crate::objects::{Context, Object, Sampler};

pub fn create(
    context: Arc<Context>,
    normalized_coords: u32,
    addressing_mode: u32,
    filter_mode: u32,
) -> ClResult<Arc<Sampler>> {
    let mut sampler = Sampler::new(context, Vec::new());
    (sampler.normalized_coords, sampler.addressing_mode, sampler.filter_mode) =
        (normalized_coords != 0, addressing_mode, filter_mode);
    make(sampler)
}

pub fn create_with_properties(context: Arc<Context>, properties: Vec<u64>) -> ClResult<Arc<Sampler>> {
    let mut sampler = Sampler::new(context, properties.clone());
    for pair in pairs(&properties, CL_INVALID_VALUE) {
        let (key, value) = pair?;
        match (u32::try_from(key), u32::try_from(value)) {
            (Ok(CL_SAMPLER_NORMALIZED_COORDS), Ok(value @ (CL_FALSE | CL_TRUE))) => {
                sampler.normalized_coords = value == CL_TRUE
            }
            (Ok(CL_SAMPLER_ADDRESSING_MODE), Ok(value)) => sampler.addressing_mode = value,
            (Ok(CL_SAMPLER_FILTER_MODE), Ok(value)) => sampler.filter_mode = value,
            (Ok(CL_SAMPLER_MIP_FILTER_MODE), Ok(CL_FILTER_NEAREST | CL_FILTER_LINEAR))
            | (Ok(CL_SAMPLER_LOD_MIN | CL_SAMPLER_LOD_MAX), _)
                if has_mipmaps(&sampler) => {}
            _ => return Err(CL_INVALID_VALUE),
        }
    }
    make(sampler)
}

fn has_mipmaps(sampler: &Sampler) -> bool {
    sampler.context.has_extension(MIPMAPS[0])
}

fn make(sampler: Sampler) -> ClResult<Arc<Sampler>> {
    let Sampler { normalized_coords, addressing_mode, filter_mode, ref context, .. } = sampler;
    ensure(context.largest(CL_DEVICE_IMAGE_SUPPORT) != 0, CL_INVALID_OPERATION)?;
    ensure((CL_ADDRESS_NONE..=CL_ADDRESS_MIRRORED_REPEAT).contains(&addressing_mode), CL_INVALID_VALUE)?;
    ensure([CL_FILTER_NEAREST, CL_FILTER_LINEAR].contains(&filter_mode), CL_INVALID_VALUE)?;
    // Only some drivers accept a repeating mode with coordinates that are not normalised, so the call waits for the
    // answer.
    let is_doubtful = !normalized_coords && addressing_mode >= CL_ADDRESS_REPEAT;
    let command = CreateSampler {
        id: sampler.id(),
        context: context.id(),
        normalized_coords,
        addressing_mode,
        filter_mode,
        mip_filter_mode: value_of(&sampler.properties, CL_SAMPLER_MIP_FILTER_MODE.into()),
        lod_min: value_of(&sampler.properties, CL_SAMPLER_LOD_MIN.into()),
        lod_max: value_of(&sampler.properties, CL_SAMPLER_LOD_MAX.into()),
    };
    for site in context.live_sites() {
        site.session.post_or_call(Body::CreateSampler(command), is_doubtful)?;
    }
    Ok(Arc::new(sampler))
}

pub fn info(sampler: &Sampler, name: u32) -> Info {
    let given_or =
        |default| info::value(value_of(&sampler.properties, name.into()).map_or(default, |it| it as u32));
    match name {
        CL_SAMPLER_REFERENCE_COUNT => info::references(sampler),
        CL_SAMPLER_CONTEXT => info::handle(&sampler.context),
        CL_SAMPLER_NORMALIZED_COORDS => info::boolean(sampler.normalized_coords),
        CL_SAMPLER_ADDRESSING_MODE => info::value(sampler.addressing_mode),
        CL_SAMPLER_FILTER_MODE => info::value(sampler.filter_mode),
        CL_SAMPLER_PROPERTIES => info::list(sampler.properties.iter().copied()),
        // A level of detail is a float, whose bits are the low ones of its property's value.
        CL_SAMPLER_MIP_FILTER_MODE if has_mipmaps(sampler) => given_or(CL_FILTER_NEAREST),
        CL_SAMPLER_LOD_MIN if has_mipmaps(sampler) => given_or(0f32.to_bits()),
        CL_SAMPLER_LOD_MAX if has_mipmaps(sampler) => given_or(f32::MAX.to_bits()),
        _ => Err(CL_INVALID_VALUE),
    }
}
