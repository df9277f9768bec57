//! Kernels and launches.

use std::ffi::{c_char, c_void};
use std::ptr::{null, null_mut};

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use crate::api::launch::{self, Range};
use crate::api::{kernel, pointers};
use crate::objects::Kernel;
use crate::objects::handle::publish;

unsafe fn range(
    dimensions: cl_uint,
    offset: *const usize,
    global: *const usize,
    local: *const usize,
) -> ClResult<Range> {
    ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
    let dimensions = dimensions as usize;
    // SAFETY: the caller passes the program's arrays, which have one size for each dimension.
    let [offset, global, local] = [offset, global, local].map(|array| unsafe { sizes(array, dimensions) });
    Ok(Range { dimensions, offset, global, local })
}

references!(Kernel, clRetainKernel, clReleaseKernel);
query!(clGetKernelInfo, kernel::info);

creations!(
    fn clCreateKernel(program: cl_program, name: *const c_char) {
        kernel::create(get(program)?, text(name)).map(publish)
    }

    fn clCloneKernel(kernel: cl_kernel) {
        Ok(publish(kernel::clone(&*get(kernel)?)))
    }
);

calls!(
    fn clCreateKernelsInProgram(
        program: cl_program,
        room: cl_uint,
        out: *mut cl_kernel,
        count: *mut cl_uint,
    ) {
        let kernels = kernel::create_all(&get(program)?)?;
        ensure(out.is_null() || room as usize >= kernels.len(), CL_INVALID_VALUE)?;
        put(count, kernels.len() as u32);
        put_all(out, room as usize, kernels.into_iter().map(|kernel| publish(kernel) as _));
        Ok(())
    }

    fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, value: *const c_void) {
        kernel::set_argument(&*get(kernel)?, index, size, value.is_null(), || {
            slice(value.cast(), size).unwrap_or_default()
        })
    }

    fn clSetKernelArgSVMPointer(kernel: cl_kernel, index: cl_uint, pointer: *const c_void) {
        pointers::set_svm_argument(&*get(kernel)?, index, pointer as usize)
    }

    fn clSetKernelArgDevicePointerEXT(kernel: cl_kernel, index: cl_uint, address: u64) {
        pointers::set_address_argument(&*get(kernel)?, index, address)
    }

    fn clSetKernelExecInfo(kernel: cl_kernel, name: cl_uint, size: usize, value: *const c_void) {
        pointers::set_exec_info(&*get(kernel)?, name, size, slice(value.cast(), size))
    }

    fn clGetKernelArgInfo(
        kernel: cl_kernel,
        index: cl_uint,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        answer(kernel::argument_info(&*get(kernel)?, index, name), size, value, size_out)
    }

    fn clGetKernelWorkGroupInfo(
        kernel: cl_kernel,
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        answer(kernel::work_group_info(&*get(kernel)?, get_optional(device)?, name), size, value, size_out)
    }

    fn clGetKernelSubGroupInfo(
        kernel: cl_kernel,
        device: cl_device_id,
        name: cl_uint,
        input_size: usize,
        input: *const c_void,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        let input = bytes(input, input_size.min(64)).unwrap_or_default();
        let room = if value.is_null() && size == 0 { 3 * size_of::<usize>() } else { size };
        answer(
            kernel::sub_group_info(&*get(kernel)?, get_optional(device)?, name, input, room),
            size,
            value,
            size_out,
        )
    }

    fn clGetKernelSuggestedLocalWorkSizeKHR(
        queue: cl_command_queue,
        kernel: cl_kernel,
        dimensions: cl_uint,
        offset: *const usize,
        global: *const usize,
        out: *mut usize,
    ) {
        let sizes = launch::suggested_local_size(
            &*get(queue)?,
            &*get(kernel)?,
            range(dimensions, offset, global, null()),
        )?;
        ensure(!out.is_null(), CL_INVALID_VALUE)?;
        answer(Ok(sizes), dimensions as usize * size_of::<usize>(), out.cast(), null_mut())
    }

    fn clEnqueueNDRangeKernel(
        queue: cl_command_queue,
        kernel: cl_kernel,
        dimensions: cl_uint,
        offset: *const usize,
        global: *const usize,
        local: *const usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            launch::launch(
                on,
                CL_COMMAND_NDRANGE_KERNEL,
                get(kernel)?,
                range(dimensions, offset, global, local),
            )
        })
    }

    fn clEnqueueTask(
        queue: cl_command_queue,
        kernel: cl_kernel,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            launch::launch(on, CL_COMMAND_TASK, get(kernel)?, Ok(Range::TASK))
        })
    }
);
