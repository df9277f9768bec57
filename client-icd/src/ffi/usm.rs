//! `cl_intel_unified_shared_memory`.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::v1::SlabKind;

use super::args::*;
use crate::api::{pointers, svm, usm};
use crate::host::HostPtr;

creations!(
    fn clHostMemAllocINTEL(context: cl_context, given: *const u64, size: usize, alignment: cl_uint) {
        usm::allocate(&*get(context)?, SlabKind::Host, None, &properties(given), size, alignment)
    }

    fn clDeviceMemAllocINTEL(
        context: cl_context,
        device: cl_device_id,
        given: *const u64,
        size: usize,
        alignment: cl_uint,
    ) {
        usm::allocate(
            &*get(context)?,
            SlabKind::Device,
            Some(get(device)?),
            &properties(given),
            size,
            alignment,
        )
    }

    fn clSharedMemAllocINTEL(
        context: cl_context,
        device: cl_device_id,
        given: *const u64,
        size: usize,
        alignment: cl_uint,
    ) {
        usm::allocate(
            &*get(context)?,
            SlabKind::Shared,
            get_optional(device)?,
            &properties(given),
            size,
            alignment,
        )
    }
);

calls!(
    fn clMemFreeINTEL(context: cl_context, pointer: *mut c_void) {
        usm::free(&*get(context)?, pointer as usize, false)
    }

    fn clMemBlockingFreeINTEL(context: cl_context, pointer: *mut c_void) {
        usm::free(&*get(context)?, pointer as usize, true)
    }

    fn clGetMemAllocInfoINTEL(
        context: cl_context,
        pointer: *const c_void,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        answer(usm::info(&*get(context)?, pointer as usize, name), size, value, size_out)
    }

    fn clSetKernelArgMemPointerINTEL(kernel: cl_kernel, index: cl_uint, pointer: *const c_void) {
        pointers::set_usm_argument(&*get(kernel)?, index, pointer as usize)
    }

    fn clEnqueueMemFillINTEL(
        queue: cl_command_queue,
        pointer: *mut c_void,
        value: *const c_void,
        value_size: usize,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            usm::check_support(&on)?;
            svm::fill(on, CL_COMMAND_MEMFILL_INTEL, pointer as usize, pattern(value, value_size), size)
        })
    }

    // The extension's earlier name for a fill of bytes, which drivers still have.
    fn clEnqueueMemsetINTEL(
        queue: cl_command_queue,
        pointer: *mut c_void,
        value: cl_int,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            usm::check_support(&on)?;
            svm::fill(on, CL_COMMAND_MEMFILL_INTEL, pointer as usize, Ok(vec![value as u8].into()), size)
        })
    }

    fn clEnqueueMemcpyINTEL(
        queue: cl_command_queue,
        blocking: cl_bool,
        to: *mut c_void,
        from: *const c_void,
        size: usize,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| {
            usm::check_support(&on)?;
            svm::copy(
                on,
                CL_COMMAND_MEMCPY_INTEL,
                blocking != 0,
                HostPtr::of_program(to),
                HostPtr::of_program(from),
                size,
            )
        })
    }

    fn clEnqueueMigrateMemINTEL(
        queue: cl_command_queue,
        _pointer: *const c_void,
        _size: usize,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| usm::migrate(on, flags))
    }

    fn clEnqueueMemAdviseINTEL(
        queue: cl_command_queue,
        _pointer: *const c_void,
        _size: usize,
        advice: cl_uint,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| usm::advise(on, advice))
    }
);
