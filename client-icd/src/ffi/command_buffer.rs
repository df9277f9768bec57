//! `cl_khr_command_buffer`.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::ensure;

use super::args::*;
use super::buffer::strided;
use super::image::{LARGEST_COLOUR, area, fill};
use super::kernel::range;
use super::pointers::*;
use crate::api::buffer::{self, Strided};
use crate::api::command_buffer::{self, RecordArgs};
use crate::api::{image, mutable_dispatch, svm};
use crate::objects::handle::publish;
use crate::objects::{CommandBuffer, Object};

references!(CommandBuffer, clRetainCommandBufferKHR, clReleaseCommandBufferKHR);
query!(clGetCommandBufferInfoKHR, command_buffer::info);

creations!(
    fn clCreateCommandBufferKHR(
        count: cl_uint,
        #[In(count)] queues: *const cl_command_queue,
        #[Properties] given: *const u64,
    ) {
        let queue = queues.get(0).filter(|_| count == 1).ok_or(CL_INVALID_VALUE)?;
        command_buffer::create(get(queue)?, given.to_vec()).map(publish)
    }
);

calls!(
    fn clFinalizeCommandBufferKHR(buffer: *mut c_void) {
        command_buffer::finalize(&*get(buffer)?)
    }

    fn clEnqueueCommandBufferKHR(
        count: cl_uint,
        #[In(count)] queues: *mut cl_command_queue,
        buffer: *mut c_void,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        let (buffer, given) = (get::<CommandBuffer>(buffer)?, queues.list()?.next());
        ensure(count <= 1, CL_INVALID_VALUE)?;
        let queue = given.unwrap_or(buffer.queue.address() as _);
        enqueue(queue, waits, event, |args| command_buffer::enqueue(args, &buffer))
    }
);

/// Defines `clCommand*` calls from the parameters that are their own. Each body gets the [`RecordArgs`] and the place for
/// a handle under the two names between the bars, and gives the command's synchronisation point.
macro_rules! recordings {
    ($(
        fn $name:ident($($(#[$wrapper:ident $(($extra:expr))?])? $argument:ident: $type:ty),* $(,)?)
        |$record:ident $(, $handle:ident)?| $body:block
    )*) => {
        calls! {$(
            fn $name(
                buffer: *mut c_void, queue: cl_command_queue, #[Properties] given: *const u64,
                $($(#[$wrapper $(($extra))?])? $argument: $type,)*
                n: cl_uint, #[In(n)] waits: *const cl_uint,
                #[Out] point: *mut cl_uint, #[Out] handle: *mut *mut c_void,
            ) {
                let $record =
                    RecordArgs { buffer: get(buffer)?, properties: given.to_vec(), wants_handle: !handle.is_null() };
                ensure(queue.is_null(), CL_INVALID_COMMAND_QUEUE)?;
                $record.check(waits.list())?;
                $(let $handle = handle;)?
                $body.map(|given| point.put(given))
            }
        )*}
    };
}

recordings! {
    fn clCommandBarrierWithWaitListKHR() |record| {
        record.add(|_| Ok(None))
    }

    fn clCommandCopyBufferKHR(from: cl_mem, to: cl_mem, from_offset: usize, to_offset: usize, size: usize) |record| {
        record.add_command(|args| {
            let (from, to) = ((get(from)?, Strided::at(from_offset)), (get(to)?, Strided::at(to_offset)));
            buffer::copy(args, CL_COMMAND_COPY_BUFFER, from, to, [size, 1, 1])
        })
    }

    fn clCommandCopyBufferRectKHR(
        from: cl_mem, to: cl_mem,
        #[In(3)] from_origin: *const usize, #[In(3)] to_origin: *const usize, #[In(3)] region: *const usize,
        from_row: usize, from_slice: usize, to_row: usize, to_slice: usize,
    ) |record| {
        record.add_command(|args| {
            let from = (get(from)?, strided(from_origin, from_row, from_slice)?);
            let to = (get(to)?, strided(to_origin, to_row, to_slice)?);
            buffer::copy(args, CL_COMMAND_COPY_BUFFER_RECT, from, to, region.sizes().ok_or(CL_INVALID_VALUE)?)
        })
    }

    fn clCommandCopyBufferToImageKHR(
        from: cl_mem, to: cl_mem, offset: usize, #[In(3)] origin: *const usize, #[In(3)] region: *const usize,
    ) |record| {
        record.add_command(|args| {
            let (to, kind) = (area(to, origin, region)?, CL_COMMAND_COPY_BUFFER_TO_IMAGE);
            image::copy_with_buffer(args, kind, to, get(from)?, offset)
        })
    }

    fn clCommandCopyImageKHR(
        from: cl_mem, to: cl_mem,
        #[In(3)] from_origin: *const usize, #[In(3)] to_origin: *const usize, #[In(3)] region: *const usize,
    ) |record| {
        record.add_command(|args| image::copy(args, area(from, from_origin, region)?, area(to, to_origin, region)?))
    }

    fn clCommandCopyImageToBufferKHR(
        from: cl_mem, to: cl_mem, #[In(3)] origin: *const usize, #[In(3)] region: *const usize, offset: usize,
    ) |record| {
        record.add_command(|args| {
            let (from, kind) = (area(from, origin, region)?, CL_COMMAND_COPY_IMAGE_TO_BUFFER);
            image::copy_with_buffer(args, kind, from, get(to)?, offset)
        })
    }

    fn clCommandFillBufferKHR(
        to: cl_mem, #[InBytes(value_size)] value: *const c_void, value_size: usize, offset: usize, size: usize,
    ) |record| {
        record.add_command(|args| buffer::fill(args, get(to)?, pattern(value), offset, size))
    }

    fn clCommandFillImageKHR(
        to: cl_mem, #[InBytes(LARGEST_COLOUR)] colour: *const c_void,
        #[In(3)] origin: *const usize, #[In(3)] region: *const usize,
    ) |record| {
        record.add_command(|args| fill(args, area(to, origin, region)?, colour))
    }

    fn clCommandSVMMemcpyKHR(#[Host] to: *mut c_void, #[Host] from: *const c_void, size: usize) |record| {
        record.add(|queue| svm::record_copy(queue, to, from, size).map(Some))
    }

    fn clCommandSVMMemFillKHR(
        to: *mut c_void, #[InBytes(value_size)] value: *const c_void, value_size: usize, size: usize,
    ) |record| {
        record.add_command(|args| {
            svm::check_support(&args.queue)?;
            svm::fill(args, CL_COMMAND_SVM_MEMFILL, to as usize, pattern(value), size)
        })
    }

    fn clCommandNDRangeKernelKHR(
        kernel: cl_kernel, dimensions: cl_uint, #[In(dimensions)] offset: *const usize,
        #[In(dimensions)] global: *const usize, #[In(dimensions)] local: *const usize,
    ) |record, out| {
        let (point, lent) = mutable_dispatch::record(record, get(kernel)?, range(dimensions, offset, global, local))?;
        lent.inspect(|&address| out.put(address as _));
        telecl_proto::ClResult::Ok(point)
    }
}
