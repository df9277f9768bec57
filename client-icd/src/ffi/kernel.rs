//! Kernels and launches.

use std::ffi::{c_char, c_void};

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::callbacks::{NativeFn, Notify};
use super::pointers::*;
use crate::api::{kernel, launch, native_kernel, pointers};
use crate::objects::handle::publish;
use crate::objects::{Kernel, Range};

pub fn range(dimensions: cl_uint, offset: In<usize>, global: In<usize>, local: In<usize>) -> ClResult<Range> {
    ensure((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
    let [offset, global, local] = [offset, global, local].map(In::sizes);
    Ok(Range { dimensions: dimensions as usize, offset, global, local })
}

references!(Kernel, clRetainKernel, clReleaseKernel);
query!(clGetKernelInfo, kernel::info);

creations!(
    fn clCreateKernel(program: cl_program, #[Text] name: *const c_char) {
        kernel::create(get(program)?, name.to_bytes().as_deref()).map(publish)
    }

    fn clCloneKernel(kernel: cl_kernel) {
        Ok(publish(kernel::clone(&*get(kernel)?)))
    }
);

calls!(
    fn clCreateKernelsInProgram(
        program: cl_program,
        room: cl_uint,
        #[OutArray(room)] out: *mut cl_kernel,
        #[Out] count: *mut cl_uint,
    ) {
        let kernels = kernel::create_all(&get(program)?)?;
        ensure(out.is_null() || room as usize >= kernels.len(), CL_INVALID_VALUE)?;
        count.put(kernels.len() as u32);
        out.put(kernels.into_iter().map(|kernel| publish(kernel) as _));
        Ok(())
    }

    fn clSetKernelArg(kernel: cl_kernel, index: cl_uint, size: usize, #[InBytes(size)] value: *const c_void) {
        kernel::set_argument(&*get(kernel)?, index, size, value.raw())
    }

    fn clSetKernelArgSVMPointer(kernel: cl_kernel, index: cl_uint, pointer: *const c_void) {
        pointers::set_svm_argument(&*get(kernel)?, index, pointer as usize)
    }

    fn clSetKernelArgDevicePointerEXT(kernel: cl_kernel, index: cl_uint, address: u64) {
        pointers::set_address_argument(&*get(kernel)?, index, address)
    }

    fn clSetKernelExecInfo(
        kernel: cl_kernel,
        name: cl_uint,
        size: usize,
        #[InBytes(size)] value: *const c_void,
    ) {
        pointers::set_exec_info(&*get(kernel)?, name, size, value.raw())
    }

    fn clGetKernelArgInfo(
        kernel: cl_kernel,
        index: cl_uint,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(kernel::argument_info(&*get(kernel)?, index, name), value, size_out)
    }

    fn clGetKernelWorkGroupInfo(
        kernel: cl_kernel,
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(kernel::work_group_info(&*get(kernel)?, get_optional(device)?, name), value, size_out)
    }

    fn clGetKernelSubGroupInfo(
        kernel: cl_kernel,
        device: cl_device_id,
        name: cl_uint,
        input_size: usize,
        #[InBytes(input_size.min(64))] input: *const c_void,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        let input = input.to_bytes().unwrap_or_default();
        let room = if value.is_null() && size == 0 { 3 * size_of::<usize>() } else { size };
        answer(
            kernel::sub_group_info(&*get(kernel)?, get_optional(device)?, name, input, room),
            value,
            size_out,
        )
    }

    fn clGetKernelSuggestedLocalWorkSizeKHR(
        queue: cl_command_queue,
        kernel: cl_kernel,
        dimensions: cl_uint,
        #[In(dimensions)] offset: *const usize,
        #[In(dimensions)] global: *const usize,
        #[OutBytes(dimensions as usize * size_of::<usize>())] out: *mut usize,
    ) {
        let sizes = launch::suggested_local_size(
            &*get(queue)?,
            &*get(kernel)?,
            range(dimensions, offset, global, In::NULL),
        )?;
        ensure(!out.is_null(), CL_INVALID_VALUE)?;
        out.put(&sizes)
    }

    fn clEnqueueNDRangeKernel(
        queue: cl_command_queue,
        kernel: cl_kernel,
        dimensions: cl_uint,
        #[In(dimensions)] offset: *const usize,
        #[In(dimensions)] global: *const usize,
        #[In(dimensions)] local: *const usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            launch::launch(
                args,
                CL_COMMAND_NDRANGE_KERNEL,
                get(kernel)?,
                range(dimensions, offset, global, local),
            )
        })
    }

    fn clEnqueueNativeKernel(
        queue: cl_command_queue,
        #[Notify(block)] function: Option<NativeFn>,
        #[Host] block: *mut c_void,
        size: usize,
        count: cl_uint,
        #[In(count)] buffers: *const cl_mem,
        #[In(count)] places: *mut *const c_void,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            let function = function.for_copy().ok_or(CL_INVALID_VALUE)?;
            ensure(block.is_some() == (size > 0) && (block.is_some() || count == 0), CL_INVALID_VALUE)?;
            let start = block.as_ref().map_or(0, |block| block.address());
            let pointers = buffers.list()?.zip(places.list()?).map(|(buffer, place)| {
                Ok(native_kernel::Pointer {
                    buffer: get_optional(buffer)?,
                    offset: (place as usize).wrapping_sub(start),
                })
            });
            let block = block.map(|block| block.bytes(size)).transpose()?;
            native_kernel::enqueue(args, function, block, pointers.collect::<ClResult<_>>()?)
        })
    }

    fn clEnqueueTask(
        queue: cl_command_queue,
        kernel: cl_kernel,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            launch::launch(args, CL_COMMAND_TASK, get(kernel)?, Ok(Range::TASK))
        })
    }
);
