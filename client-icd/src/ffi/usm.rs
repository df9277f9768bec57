//! `cl_intel_unified_shared_memory`.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::v1::SlabKind;

use super::args::*;
use super::pointers::*;
use crate::api::{pointers, svm, usm};

creations!(
    fn clHostMemAllocINTEL(
        context: cl_context,
        #[Properties] given: *const u64,
        size: usize,
        alignment: cl_uint,
    ) {
        usm::allocate(&*get(context)?, SlabKind::Host, None, &given.to_vec(), size, alignment)
    }

    fn clDeviceMemAllocINTEL(
        context: cl_context,
        device: cl_device_id,
        #[Properties] given: *const u64,
        size: usize,
        alignment: cl_uint,
    ) {
        usm::allocate(&*get(context)?, SlabKind::Device, Some(get(device)?), &given.to_vec(), size, alignment)
    }

    fn clSharedMemAllocINTEL(
        context: cl_context,
        device: cl_device_id,
        #[Properties] given: *const u64,
        size: usize,
        alignment: cl_uint,
    ) {
        usm::allocate(
            &*get(context)?,
            SlabKind::Shared,
            get_optional(device)?,
            &given.to_vec(),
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
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(usm::info(&*get(context)?, pointer as usize, name), value, size_out)
    }

    fn clSetKernelArgMemPointerINTEL(kernel: cl_kernel, index: cl_uint, pointer: *const c_void) {
        pointers::set_usm_argument(&*get(kernel)?, index, pointer as usize)
    }

    fn clEnqueueMemFillINTEL(
        queue: cl_command_queue,
        pointer: *mut c_void,
        #[InBytes(value_size)] value: *const c_void,
        value_size: usize,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            usm::check_support(&args)?;
            svm::fill(args, CL_COMMAND_MEMFILL_INTEL, pointer as usize, pattern(value), size)
        })
    }

    // An earlier version of the extension had this call for a fill with one byte, and drivers still offer it.
    fn clEnqueueMemsetINTEL(
        queue: cl_command_queue,
        pointer: *mut c_void,
        value: cl_int,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            usm::check_support(&args)?;
            svm::fill(args, CL_COMMAND_MEMFILL_INTEL, pointer as usize, Ok(vec![value as u8].into()), size)
        })
    }

    fn clEnqueueMemcpyINTEL(
        queue: cl_command_queue,
        blocking: cl_bool,
        #[Host] to: *mut c_void,
        #[Host] from: *const c_void,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| {
            usm::check_support(&args)?;
            svm::copy(args, CL_COMMAND_MEMCPY_INTEL, blocking != 0, to, from, size)
        })
    }

    fn clEnqueueMigrateMemINTEL(
        queue: cl_command_queue,
        _pointer: *const c_void,
        _size: usize,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| usm::migrate(args, flags))
    }

    fn clEnqueueMemAdviseINTEL(
        queue: cl_command_queue,
        _pointer: *const c_void,
        _size: usize,
        advice: cl_uint,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| usm::advise(args, advice))
    }
);
