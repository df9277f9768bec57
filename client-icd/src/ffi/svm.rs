//! Shared virtual memory.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::ensure;

use super::args::*;
use super::callbacks::{FreeFn, Notify};
use super::entry::guard;
use super::pointers::*;
use crate::api::svm;
use crate::objects::Context;

pub unsafe extern "C" fn clSVMAlloc(
    context: cl_context,
    flags: cl_svm_mem_flags,
    size: usize,
    alignment: cl_uint,
) -> *mut c_void {
    guard("clSVMAlloc", || svm::allocate(&*get(context)?, flags, size, alignment)).unwrap_or(0) as _
}

pub unsafe extern "C" fn clSVMFree(context: cl_context, pointer: *mut c_void) {
    // The call has no way to report an error.
    let _ = guard("clSVMFree", || {
        get::<Context>(context).map(|context| drop(context.shadow.remove(pointer as usize, false)))
    });
}

calls!(
    fn clEnqueueSVMMap(
        queue: cl_command_queue,
        blocking: cl_bool,
        flags: cl_map_flags,
        pointer: *mut c_void,
        size: usize,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| svm::map(args, blocking != 0, flags, pointer as usize, size))
    }

    fn clEnqueueSVMUnmap(
        queue: cl_command_queue,
        pointer: *mut c_void,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        enqueue(queue, waits, event, |args| svm::unmap(args, pointer as usize))
    }

    fn clEnqueueSVMMemcpy(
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
            svm::check_support(&args.queue)?;
            svm::copy(args, CL_COMMAND_SVM_MEMCPY, blocking != 0, to, from, size)
        })
    }

    fn clEnqueueSVMMemFill(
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
            svm::check_support(&args.queue)?;
            svm::fill(args, CL_COMMAND_SVM_MEMFILL, pointer as usize, pattern(value), size)
        })
    }

    fn clEnqueueSVMMigrateMem(
        queue: cl_command_queue,
        count: cl_uint,
        #[In(count)] pointers: *mut *const c_void,
        #[In(count)] sizes: *const usize,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        let range = |(index, pointer)| (pointer as usize, sizes.get(index).unwrap_or(0));
        let pointers = ensure(count > 0, CL_INVALID_VALUE).and_then(|()| pointers.list());
        let ranges = pointers.map(|all| all.enumerate().map(range).collect());
        enqueue(queue, waits, event, |args| svm::migrate(args, ranges, flags))
    }

    fn clEnqueueSVMFree(
        queue: cl_command_queue,
        count: cl_uint,
        #[In(count)] pointers: *mut *mut c_void,
        #[Notify(data)] free: Option<FreeFn>,
        data: *mut c_void,
        n: cl_uint,
        #[In(n)] waits: *const cl_event,
        #[Out] event: *mut cl_event,
    ) {
        let addresses = pointers.list().map(|all| all.map(|pointer| pointer as usize).collect::<Vec<_>>());
        let callback = free.for_pointers(queue as usize, addresses.clone().unwrap_or_default());
        let callback = callback.map(|callback| Box::new(callback) as _);
        enqueue(queue, waits, event, |args| svm::free_later(args, addresses, callback))
    }
);
