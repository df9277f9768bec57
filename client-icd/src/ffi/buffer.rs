//! Buffers, pipes, and what all memory objects share.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::ClResult;

use super::args::*;
use super::callbacks::{Notify, ObjectFn};
use super::pointers::*;
use crate::api::buffer::{self, Strided, TransferArgs};
use crate::api::{map, memory};
use crate::objects::handle::publish;
use crate::objects::{Memory, Object};

pub fn strided(origin: In<usize>, row_pitch: usize, slice_pitch: usize) -> ClResult<Strided> {
    Ok(Strided { origin: origin.sizes().ok_or(CL_INVALID_VALUE)?, row_pitch, slice_pitch })
}

/// Defines the entry points for reads or for writes. They differ only in the command type and in `const`.
macro_rules! transfers {
    ($linear:ident, $linear_type:expr, $rectangle:ident, $rectangle_type:expr, $pointer:ty) => {
        calls! {
            fn $linear(
                queue: cl_command_queue, buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize,
                #[Host] host: $pointer,
                n: cl_uint, #[In(n)] waits: *const cl_event, #[Out] event: *mut cl_event,
            ) {
                enqueue(queue, waits, event, |args| buffer::transfer(args, get(buffer)?, TransferArgs {
                    command_type: $linear_type,
                    is_blocking: blocking != 0,
                    region: [size, 1, 1],
                    in_buffer: Strided::at(offset),
                    in_host: Strided::at(0),
                    host,
                }))
            }

            fn $rectangle(
                queue: cl_command_queue, buffer: cl_mem, blocking: cl_bool,
                #[In(3)] buffer_origin: *const usize, #[In(3)] host_origin: *const usize,
                #[In(3)] region: *const usize,
                buffer_row: usize, buffer_slice: usize, host_row: usize, host_slice: usize,
                #[Host] host: $pointer,
                n: cl_uint, #[In(n)] waits: *const cl_event, #[Out] event: *mut cl_event,
            ) {
                enqueue(queue, waits, event, |args| buffer::transfer(args, get(buffer)?, TransferArgs {
                    command_type: $rectangle_type,
                    is_blocking: blocking != 0,
                    region: region.sizes().ok_or(CL_INVALID_VALUE)?,
                    in_buffer: strided(buffer_origin, buffer_row, buffer_slice)?,
                    in_host: strided(host_origin, host_row, host_slice)?,
                    host,
                }))
            }
        }
    };
}

transfers!(
    clEnqueueReadBuffer,
    CL_COMMAND_READ_BUFFER,
    clEnqueueReadBufferRect,
    CL_COMMAND_READ_BUFFER_RECT,
    *mut c_void
);
transfers!(
    clEnqueueWriteBuffer,
    CL_COMMAND_WRITE_BUFFER,
    clEnqueueWriteBufferRect,
    CL_COMMAND_WRITE_BUFFER_RECT,
    *const c_void
);
references!(Memory, clRetainMemObject, clReleaseMemObject);
query!(clGetMemObjectInfo, memory::info);
query!(clGetPipeInfo, memory::pipe_info);

creations!(
    fn clCreateBuffer(context: cl_context, flags: cl_mem_flags, size: usize, #[Host] host: *mut c_void) {
        buffer::create(get(context)?, Vec::new(), (flags, 0), size, host).map(publish)
    }

    fn clCreateBufferNV(
        context: cl_context,
        flags: cl_mem_flags,
        more: u64,
        size: usize,
        #[Host] host: *mut c_void,
    ) {
        buffer::create(get(context)?, Vec::new(), (flags, more), size, host).map(publish)
    }

    fn clCreateBufferWithProperties(
        context: cl_context,
        #[Properties] given: *const cl_mem_properties,
        flags: cl_mem_flags,
        size: usize,
        #[Host] host: *mut c_void,
    ) {
        buffer::create(get(context)?, given.to_vec(), (flags, 0), size, host).map(publish)
    }

    fn clCreateSubBuffer(
        parent: cl_mem,
        flags: cl_mem_flags,
        kind: cl_buffer_create_type,
        region: *const c_void,
    ) {
        let region = region.cast::<usize>();
        // SAFETY: for this kind, the program passes a `cl_buffer_region`, which is two sizes.
        let region = (kind == CL_BUFFER_CREATE_TYPE_REGION).then(|| unsafe { In::wrap(&region, 2) });
        let region = region.and_then(In::sizes).map(|[origin, size, _]| (origin, size));
        buffer::create_sub_buffer(get(parent)?, flags, region.ok_or(CL_INVALID_VALUE)).map(publish)
    }

    fn clCreatePipe(
        context: cl_context,
        flags: cl_mem_flags,
        packet_size: cl_uint,
        packets: cl_uint,
        #[Properties] given: *const cl_pipe_properties,
    ) {
        let properties = given.to_vec().into_iter().map(|word| word as u64).collect();
        memory::create_pipe(get(context)?, flags, packet_size, packets, properties).map(publish)
    }

    fn clEnqueueMapBuffer(
        queue: cl_command_queue,
        buffer: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        offset: usize,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue_for(queue, waits, event, |args| {
            map::buffer(args, get(buffer)?, blocking != 0, flags, offset, size)
        })
    }
);

calls!(
    fn clSetMemObjectDestructorCallback(
        memory: cl_mem,
        #[Notify(data)] notify: Option<ObjectFn>,
        data: *mut c_void,
    ) {
        let memory = get::<Memory>(memory)?;
        memory.add_destructor(Box::new(notify.for_object(memory.address()).ok_or(CL_INVALID_VALUE)?));
        Ok(())
    }

    fn clEnqueueUnmapMemObject(
        queue: cl_command_queue,
        memory: cl_mem,
        mapped: *mut c_void,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| map::unmap(args, get(memory)?, mapped as usize))
    }

    fn clEnqueueCopyBuffer(
        queue: cl_command_queue,
        from: cl_mem,
        to: cl_mem,
        from_offset: usize,
        to_offset: usize,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            buffer::copy(
                args,
                CL_COMMAND_COPY_BUFFER,
                (get(from)?, Strided::at(from_offset)),
                (get(to)?, Strided::at(to_offset)),
                [size, 1, 1],
            )
        })
    }

    fn clEnqueueCopyBufferRect(
        queue: cl_command_queue,
        from: cl_mem,
        to: cl_mem,
        #[In(3)] from_origin: *const usize,
        #[In(3)] to_origin: *const usize,
        #[In(3)] region: *const usize,
        from_row: usize,
        from_slice: usize,
        to_row: usize,
        to_slice: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            let from = (get(from)?, strided(from_origin, from_row, from_slice)?);
            let to = (get(to)?, strided(to_origin, to_row, to_slice)?);
            buffer::copy(args, CL_COMMAND_COPY_BUFFER_RECT, from, to, region.sizes().ok_or(CL_INVALID_VALUE)?)
        })
    }

    fn clEnqueueFillBuffer(
        queue: cl_command_queue,
        buffer: cl_mem,
        #[InBytes(value_size)] value: *const c_void,
        value_size: usize,
        offset: usize,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| buffer::fill(args, get(buffer)?, pattern(value), offset, size))
    }

    fn clEnqueueMigrateMemObjects(
        queue: cl_command_queue,
        count: cl_uint,
        #[In(count)] list: *const cl_mem,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| memory::migrate(args, &some_objects(list)?, flags))
    }
);
