//! Images and samplers.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::v1::ImageFormat;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use crate::api::image::{self, Area, Description};
use crate::api::{map, sampler};
use crate::host::HostPtr;
use crate::objects::Sampler;
use crate::objects::handle::publish;

unsafe fn format(format: *const cl_image_format) -> ClResult<ImageFormat> {
    // SAFETY: the caller passes the program's pointer.
    let format = unsafe { format.as_ref() }.ok_or(CL_INVALID_IMAGE_FORMAT_DESCRIPTOR)?;
    Ok(ImageFormat {
        channel_order: format.image_channel_order,
        channel_type: format.image_channel_data_type,
    })
}

unsafe fn description(given: *const cl_image_desc) -> ClResult<Description> {
    // SAFETY: the caller passes the program's pointer.
    let given = unsafe { given.as_ref() }.ok_or(CL_INVALID_IMAGE_DESCRIPTOR)?;
    ensure(given.num_mip_levels == 0 && given.num_samples == 0, CL_INVALID_IMAGE_DESCRIPTOR)?;
    Ok(Description {
        kind: given.image_type,
        size: [given.image_width, given.image_height, given.image_depth],
        array_size: given.image_array_size,
        row_pitch: given.image_row_pitch,
        slice_pitch: given.image_slice_pitch,
        parent: get_optional(given.buffer).map_err(|_| CL_INVALID_IMAGE_DESCRIPTOR)?,
    })
}

/// OpenCL 1.1's calls have no descriptor to blame.
fn without_descriptor(code: i32) -> i32 {
    if code == CL_INVALID_IMAGE_DESCRIPTOR { CL_INVALID_IMAGE_SIZE } else { code }
}

unsafe fn area(image: cl_mem, origin: *const usize, region: *const usize) -> ClResult<Area> {
    // SAFETY: the caller passes the program's origin and region, which are three sizes each.
    unsafe { Ok(Area { image: get(image)?, origin: sizes(origin, 3), region: sizes(region, 3) }) }
}

/// The entry point of a read or a write.
macro_rules! transfer {
    ($name:ident, $command_type:expr, $pointer:ty) => {
        calls! {
            fn $name(
                queue: cl_command_queue, image: cl_mem, blocking: cl_bool, origin: *const usize, region: *const usize,
                row_pitch: usize, slice_pitch: usize, host: $pointer, n: cl_uint, waits: *const cl_event, event: *mut cl_event,
            ) {
                enqueue(queue, (n, waits, event), |on| {
let (area, host) = (area(image, origin, region)?, HostPtr::of_program(host));
                    image::transfer(on, $command_type, area, blocking != 0, (row_pitch, slice_pitch), host)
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
        pixel: *const cl_image_format,
        shape: *const cl_image_desc,
        host: *mut c_void,
    ) {
        image::create(
            get(context)?,
            Vec::new(),
            flags,
            format(pixel),
            description(shape),
            HostPtr::of_program(host),
        )
        .map(publish)
    }

    fn clCreateImageWithProperties(
        context: cl_context,
        given: *const cl_mem_properties,
        flags: cl_mem_flags,
        pixel: *const cl_image_format,
        shape: *const cl_image_desc,
        host: *mut c_void,
    ) {
        image::create(
            get(context)?,
            properties(given),
            flags,
            format(pixel),
            description(shape),
            HostPtr::of_program(host),
        )
        .map(publish)
    }

    fn clCreateImage2D(
        context: cl_context,
        flags: cl_mem_flags,
        pixel: *const cl_image_format,
        width: usize,
        height: usize,
        row_pitch: usize,
        host: *mut c_void,
    ) {
        let shape = Description {
            kind: CL_MEM_OBJECT_IMAGE2D,
            size: [width, height, 1],
            array_size: 0,
            row_pitch,
            slice_pitch: 0,
            parent: None,
        };
        image::create(get(context)?, Vec::new(), flags, format(pixel), Ok(shape), HostPtr::of_program(host))
            .map(publish)
            .map_err(without_descriptor)
    }

    fn clCreateImage3D(
        context: cl_context,
        flags: cl_mem_flags,
        pixel: *const cl_image_format,
        width: usize,
        height: usize,
        depth: usize,
        row_pitch: usize,
        slice_pitch: usize,
        host: *mut c_void,
    ) {
        let shape = Description {
            kind: CL_MEM_OBJECT_IMAGE3D,
            size: [width, height, depth],
            array_size: 0,
            row_pitch,
            slice_pitch,
            parent: None,
        };
        let shape = ensure(depth > 1, CL_INVALID_IMAGE_SIZE).map(|()| shape);
        image::create(get(context)?, Vec::new(), flags, format(pixel), shape, HostPtr::of_program(host))
            .map(publish)
            .map_err(without_descriptor)
    }

    fn clEnqueueMapImage(
        queue: cl_command_queue,
        image: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        origin: *const usize,
        region: *const usize,
        row_pitch: *mut usize,
        slice_pitch: *mut usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        let report = |row, slice| {
            ensure(!row_pitch.is_null() && (slice == 0 || !slice_pitch.is_null()), CL_INVALID_VALUE)?;
            put(row_pitch, row);
            put(slice_pitch, slice);
            Ok(())
        };
        enqueue_for(queue, (n, waits, event), |on| {
            map::image(on, area(image, origin, region)?, blocking != 0, flags, report)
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

    fn clCreateSamplerWithProperties(context: cl_context, given: *const cl_sampler_properties) {
        sampler::create_with_properties(get(context)?, properties(given)).map(publish)
    }
);

calls!(
    fn clGetSupportedImageFormats(
        context: cl_context,
        flags: cl_mem_flags,
        kind: cl_mem_object_type,
        room: cl_uint,
        out: *mut cl_image_format,
        count: *mut cl_uint,
    ) {
        let context = get(context)?;
        ensure(out.is_null() || room > 0, CL_INVALID_VALUE)?;
        let formats = image::supported_formats(&context, flags, kind)?;
        put(count, formats.len() as u32);
        put_all(
            out.cast(),
            room as usize,
            formats.iter().map(|format| [format.channel_order, format.channel_type]),
        );
        Ok(())
    }

    fn clEnqueueCopyImage(
        queue: cl_command_queue,
        from: cl_mem,
        to: cl_mem,
        from_origin: *const usize,
        to_origin: *const usize,
        region: *const usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            image::copy(on, area(from, from_origin, region)?, area(to, to_origin, region)?)
        })
    }

    fn clEnqueueCopyImageToBuffer(
        queue: cl_command_queue,
        image: cl_mem,
        buffer: cl_mem,
        origin: *const usize,
        region: *const usize,
        offset: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            image::copy_with_buffer(
                on,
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
        origin: *const usize,
        region: *const usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            image::copy_with_buffer(
                on,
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
        colour: *const c_void,
        origin: *const usize,
        region: *const usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            let area = area(image, origin, region)?;
            let colour = bytes(colour, image::colour_size(&area.image)?)?;
            image::fill(on, area, colour)
        })
    }
);
