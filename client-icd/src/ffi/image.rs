//! Images and samplers.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::v1::ImageFormat;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::pointers::*;
use crate::api::image::{self, Area, Description};
use crate::api::{EnqueueArgs, Enqueued, map, sampler};
use crate::objects::Sampler;
use crate::objects::handle::publish;

fn format(format: In<cl_image_format>) -> ClResult<ImageFormat> {
    let format = format.get(0).ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    Ok(ImageFormat {
        channel_order: format.image_channel_order,
        channel_type: format.image_channel_data_type,
    })
}

fn description(given: In<cl_image_desc>) -> ClResult<Description> {
    let given = given.get(0).ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    ensure(given.num_samples == 0, CL_INVALID_IMAGE_DESCRIPTOR)?;
    Ok(Description {
        kind: given.image_type,
        size: [given.image_width, given.image_height, given.image_depth],
        array_size: given.image_array_size,
        row_pitch: given.image_row_pitch,
        slice_pitch: given.image_slice_pitch,
        mip_levels: given.num_mip_levels,
        parent: get_optional(given.buffer).map_err(|_| CL_INVALID_IMAGE_DESCRIPTOR)?,
    })
}

/// The calls of OpenCL 1.1 take no image descriptor, so they report a bad one as a bad size.
fn without_descriptor(code: i32) -> i32 {
    if code == CL_INVALID_IMAGE_DESCRIPTOR { CL_INVALID_IMAGE_SIZE } else { code }
}

pub fn area(image: cl_mem, origin: In<usize>, region: In<usize>) -> ClResult<Area> {
    // SAFETY: this is called only for the images whose origins the specification gives four numbers.
    let fourth = || unsafe { origin.with_count(4) }.get(3);
    Ok(Area::new(get(image)?, origin.sizes(), fourth, region.sizes()))
}

/// A colour may be shorter than this. Only as much of it is read as its image's format calls for.
pub const LARGEST_COLOUR: usize = 16;

pub fn fill(args: EnqueueArgs, area: Area, colour: InBytes) -> Enqueued {
    let (size, colour) = (image::colour_size(&area.image)?, colour.raw().ok_or(CL_INVALID_VALUE)?);
    image::fill(args, area, colour.slice(0..size).to_vec().into())
}

/// Defines the entry point for reads or for writes.
macro_rules! transfer {
    ($name:ident, $command_type:expr, $pointer:ty) => {
        calls! {
            fn $name(
                queue: cl_command_queue, image: cl_mem, blocking: cl_bool,
                #[In(3)] origin: *const usize, #[In(3)] region: *const usize,
                row_pitch: usize, slice_pitch: usize, #[Host] host: $pointer,
                n: cl_uint, #[In(n)] waits: *const cl_event, #[Out] event: *mut cl_event,
            ) {
                enqueue(queue, waits, event, |args| {
                    let area = area(image, origin, region)?;
                    image::transfer(args, $command_type, area, blocking != 0, (row_pitch, slice_pitch), host)
                })
            }
        }
    };
}

transfer!(clEnqueueReadImage, CL_COMMAND_READ_IMAGE, *mut c_void);
transfer!(clEnqueueWriteImage, CL_COMMAND_WRITE_IMAGE, *const c_void);
query!(clGetImageInfo, image::info);
references!(Sampler, clRetainSampler, clReleaseSampler);
query!(clGetSamplerInfo, sampler::info);

creations!(
    fn clCreateImage(
        context: cl_context,
        flags: cl_mem_flags,
        #[In(1)] pixel: *const cl_image_format,
        #[In(1)] shape: *const cl_image_desc,
        #[Host] host: *mut c_void,
    ) {
        image::create(get(context)?, Vec::new(), flags, format(pixel), description(shape), host).map(publish)
    }

    fn clCreateImageWithProperties(
        context: cl_context,
        #[Properties] given: *const cl_mem_properties,
        flags: cl_mem_flags,
        #[In(1)] pixel: *const cl_image_format,
        #[In(1)] shape: *const cl_image_desc,
        #[Host] host: *mut c_void,
    ) {
        image::create(get(context)?, given.to_vec(), flags, format(pixel), description(shape), host)
            .map(publish)
    }

    fn clCreateImage2D(
        context: cl_context,
        flags: cl_mem_flags,
        #[In(1)] pixel: *const cl_image_format,
        width: usize,
        height: usize,
        row_pitch: usize,
        #[Host] host: *mut c_void,
    ) {
        let shape = Description {
            kind: CL_MEM_OBJECT_IMAGE2D,
            size: [width, height, 1],
            array_size: 0,
            row_pitch,
            slice_pitch: 0,
            mip_levels: 0,
            parent: None,
        };
        image::create(get(context)?, Vec::new(), flags, format(pixel), Ok(shape), host)
            .map(publish)
            .map_err(without_descriptor)
    }

    fn clCreateImage3D(
        context: cl_context,
        flags: cl_mem_flags,
        #[In(1)] pixel: *const cl_image_format,
        width: usize,
        height: usize,
        depth: usize,
        row_pitch: usize,
        slice_pitch: usize,
        #[Host] host: *mut c_void,
    ) {
        let shape = Description {
            kind: CL_MEM_OBJECT_IMAGE3D,
            size: [width, height, depth],
            array_size: 0,
            row_pitch,
            slice_pitch,
            mip_levels: 0,
            parent: None,
        };
        let shape = ensure(depth > 1, CL_INVALID_IMAGE_SIZE).map(|()| shape);
        image::create(get(context)?, Vec::new(), flags, format(pixel), shape, host)
            .map(publish)
            .map_err(without_descriptor)
    }

    fn clEnqueueMapImage(
        queue: cl_command_queue,
        image: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        #[In(3)] origin: *const usize,
        #[In(3)] region: *const usize,
        #[Out] row_pitch: *mut usize,
        #[Out] slice_pitch: *mut usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        let report = |row, slice| {
            ensure(!row_pitch.is_null() && (slice == 0 || !slice_pitch.is_null()), CL_INVALID_VALUE)?;
            row_pitch.put(row);
            slice_pitch.put(slice);
            Ok(())
        };
        enqueue_for(queue, waits, event, |args| {
            map::image(args, area(image, origin, region)?, blocking != 0, flags, report)
        })
    }

    fn clCreateSampler(
        context: cl_context,
        normalized: cl_bool,
        addressing: cl_addressing_mode,
        filter: cl_filter_mode,
    ) {
        sampler::create(get(context)?, normalized, addressing, filter).map(publish)
    }

    fn clCreateSamplerWithProperties(context: cl_context, #[Properties] given: *const cl_sampler_properties) {
        sampler::create_with_properties(get(context)?, given.to_vec()).map(publish)
    }
);

calls!(
    fn clGetSupportedImageFormats(
        context: cl_context,
        flags: cl_mem_flags,
        kind: cl_mem_object_type,
        room: cl_uint,
        #[OutArray(room)] out: *mut cl_image_format,
        #[Out] count: *mut cl_uint,
    ) {
        let context = get(context)?;
        ensure(out.is_null() || room > 0, CL_INVALID_VALUE)?;
        let formats = image::supported_formats(&context, flags, kind)?;
        count.put(formats.len() as u32);
        out.put(formats.iter().map(|format| cl_image_format {
            image_channel_order: format.channel_order,
            image_channel_data_type: format.channel_type,
        }));
        Ok(())
    }

    fn clEnqueueCopyImage(
        queue: cl_command_queue,
        from: cl_mem,
        to: cl_mem,
        #[In(3)] from_origin: *const usize,
        #[In(3)] to_origin: *const usize,
        #[In(3)] region: *const usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            image::copy(args, area(from, from_origin, region)?, area(to, to_origin, region)?)
        })
    }

    fn clEnqueueCopyImageToBuffer(
        queue: cl_command_queue,
        image: cl_mem,
        buffer: cl_mem,
        #[In(3)] origin: *const usize,
        #[In(3)] region: *const usize,
        offset: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            image::copy_with_buffer(
                args,
                CL_COMMAND_COPY_IMAGE_TO_BUFFER,
                area(image, origin, region)?,
                get(buffer)?,
                offset,
            )
        })
    }

    fn clEnqueueCopyBufferToImage(
        queue: cl_command_queue,
        buffer: cl_mem,
        image: cl_mem,
        offset: usize,
        #[In(3)] origin: *const usize,
        #[In(3)] region: *const usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            image::copy_with_buffer(
                args,
                CL_COMMAND_COPY_BUFFER_TO_IMAGE,
                area(image, origin, region)?,
                get(buffer)?,
                offset,
            )
        })
    }

    fn clEnqueueFillImage(
        queue: cl_command_queue,
        image: cl_mem,
        #[InBytes(LARGEST_COLOUR)] colour: *const c_void,
        #[In(3)] origin: *const usize,
        #[In(3)] region: *const usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| fill(args, area(image, origin, region)?, colour))
    }
);
