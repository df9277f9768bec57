//! Buffers, pipes, and what all memory objects share.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::ClResult;

use super::args::*;
use super::context::{ObjectCallback, destructor};
use crate::api::buffer::{self, Strided, Transfer};
use crate::api::{map, memory};
use crate::host::HostPtr;
use crate::objects::Memory;
use crate::objects::handle::publish;

unsafe fn strided(origin: *const usize, row_pitch: usize, slice_pitch: usize) -> ClResult<Strided> {
    // SAFETY: the caller passes the program's origin, which is three sizes.
    Ok(Strided { origin: unsafe { sizes(origin, 3) }.ok_or(CL_INVALID_VALUE)?, row_pitch, slice_pitch })
}

/// The entry points of a read or a write, which differ only in the command and in `const`.
macro_rules! transfers {
    ($linear:ident, $linear_type:expr, $rectangle:ident, $rectangle_type:expr, $pointer:ty) => {
        calls! {
            fn $linear(
                queue: cl_command_queue, buffer: cl_mem, blocking: cl_bool, offset: usize, size: usize, host: $pointer,
                n: cl_uint, waits: *const cl_event, event: *mut cl_event,
            ) {
                enqueue(queue, (n, waits, event), |on| buffer::transfer(on, get(buffer)?, Transfer {
                    command_type: $linear_type,
                    is_blocking: blocking != 0,
                    region: [size, 1, 1],
                    in_buffer: Strided::at(offset),
                    in_host: Strided::at(0),
                    host: HostPtr::of_program(host),
                }))
            }

            fn $rectangle(
                queue: cl_command_queue, buffer: cl_mem, blocking: cl_bool,
                buffer_origin: *const usize, host_origin: *const usize, region: *const usize,
                buffer_row: usize, buffer_slice: usize, host_row: usize, host_slice: usize, host: $pointer,
                n: cl_uint, waits: *const cl_event, event: *mut cl_event,
            ) {
                enqueue(queue, (n, waits, event), |on| buffer::transfer(on, get(buffer)?, Transfer {
                    command_type: $rectangle_type,
                    is_blocking: blocking != 0,
                    region: sizes(region, 3).ok_or(CL_INVALID_VALUE)?,
                    in_buffer: strided(buffer_origin, buffer_row, buffer_slice)?,
                    in_host: strided(host_origin, host_row, host_slice)?,
                    host: HostPtr::of_program(host),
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
    fn clCreateBuffer(context: cl_context, flags: cl_mem_flags, size: usize, host: *mut c_void) {
        buffer::create(get(context)?, Vec::new(), flags, size, HostPtr::of_program(host)).map(publish)
    }

    fn clCreateBufferWithProperties(
        context: cl_context,
        given: *const cl_mem_properties,
        flags: cl_mem_flags,
        size: usize,
        host: *mut c_void,
    ) {
        buffer::create(get(context)?, properties(given), flags, size, HostPtr::of_program(host)).map(publish)
    }

    fn clCreateSubBuffer(
        parent: cl_mem,
        flags: cl_mem_flags,
        kind: cl_buffer_create_type,
        region: *const c_void,
    ) {
        let region = (kind == CL_BUFFER_CREATE_TYPE_REGION).then(|| sizes(region.cast(), 2)).flatten();
        buffer::create_sub_buffer(
            get(parent)?,
            flags,
            region.map(|[origin, size, _]| (origin, size)).ok_or(CL_INVALID_VALUE),
        )
        .map(publish)
    }

    fn clCreatePipe(
        context: cl_context,
        flags: cl_mem_flags,
        packet_size: cl_uint,
        packets: cl_uint,
        given: *const cl_pipe_properties,
    ) {
        memory::create_pipe(get(context)?, flags, packet_size, packets, properties(given.cast())).map(publish)
    }

    fn clEnqueueMapBuffer(
        queue: cl_command_queue,
        buffer: cl_mem,
        blocking: cl_bool,
        flags: cl_map_flags,
        offset: usize,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue_for(queue, (n, waits, event), |on| {
            map::buffer(on, get(buffer)?, blocking != 0, flags, offset, size)
        })
    }
);

calls!(
    fn clSetMemObjectDestructorCallback(memory: cl_mem, notify: ObjectCallback, data: *mut c_void) {
        let memory = get::<Memory>(memory)?;
        destructor(&*memory, notify, data).map(|callback| memory.add_destructor(callback))
    }

    fn clEnqueueUnmapMemObject(
        queue: cl_command_queue,
        memory: cl_mem,
        mapped: *mut c_void,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| map::unmap(on, get(memory)?, mapped as usize))
    }

    fn clEnqueueCopyBuffer(
        queue: cl_command_queue,
        from: cl_mem,
        to: cl_mem,
        from_offset: usize,
        to_offset: usize,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            buffer::copy(
                on,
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
        from_origin: *const usize,
        to_origin: *const usize,
        region: *const usize,
        from_row: usize,
        from_slice: usize,
        to_row: usize,
        to_slice: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            let from = (get(from)?, strided(from_origin, from_row, from_slice)?);
            let to = (get(to)?, strided(to_origin, to_row, to_slice)?);
            buffer::copy(on, CL_COMMAND_COPY_BUFFER_RECT, from, to, sizes(region, 3).ok_or(CL_INVALID_VALUE)?)
        })
    }

    fn clEnqueueFillBuffer(
        queue: cl_command_queue,
        buffer: cl_mem,
        value: *const c_void,
        value_size: usize,
        offset: usize,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            buffer::fill(on, get(buffer)?, pattern(value, value_size), offset, size)
        })
    }

    fn clEnqueueMigrateMemObjects(
        queue: cl_command_queue,
        count: cl_uint,
        list: *const cl_mem,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| memory::migrate(on, &some_objects(count, list)?, flags))
    }
);
