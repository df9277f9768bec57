//! Shared virtual memory.

use std::ffi::c_void;

use opencl_sys::*;
use telecl_proto::ensure;

use super::args::*;
use super::entry::guard;
use crate::api::svm;
use crate::host::HostPtr;
use crate::objects::Context;
use crate::session::callbacks::Callback;

type Free = Option<unsafe extern "C" fn(cl_command_queue, cl_uint, *mut *mut c_void, *mut c_void)>;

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
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| svm::map(on, blocking != 0, flags, pointer as usize, size))
    }

    fn clEnqueueSVMUnmap(
        queue: cl_command_queue,
        pointer: *mut c_void,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        enqueue(queue, (n, waits, event), |on| svm::unmap(on, pointer as usize))
    }

    fn clEnqueueSVMMemcpy(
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
            svm::check_support(&on)?;
            svm::copy(
                on,
                CL_COMMAND_SVM_MEMCPY,
                blocking != 0,
                HostPtr::of_program(to),
                HostPtr::of_program(from),
                size,
            )
        })
    }

    fn clEnqueueSVMMemFill(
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
            svm::check_support(&on)?;
            svm::fill(on, CL_COMMAND_SVM_MEMFILL, pointer as usize, pattern(value, value_size), size)
        })
    }

    fn clEnqueueSVMMigrateMem(
        queue: cl_command_queue,
        count: cl_uint,
        pointers: *mut *const c_void,
        sizes: *const usize,
        flags: cl_mem_migration_flags,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        let size = |index| slice(sizes, count as usize).map_or(0, |sizes: &[usize]| sizes[index]);
        let pointers = ensure(count > 0, CL_INVALID_VALUE).and_then(|()| list(count, pointers));
        let ranges = pointers.map(|all| {
            all.iter().enumerate().map(|(index, &pointer)| (pointer as usize, size(index))).collect()
        });
        enqueue(queue, (n, waits, event), |on| svm::migrate(on, ranges, flags))
    }

    fn clEnqueueSVMFree(
        queue: cl_command_queue,
        count: cl_uint,
        pointers: *mut *mut c_void,
        free: Free,
        data: *mut c_void,
        n: cl_uint,
        waits: *const cl_event,
        event: *mut cl_event,
    ) {
        let addresses = list(count, pointers.cast::<usize>()).map(<[usize]>::to_vec);
        let (owner, data, mut copy) =
            (UserData::new(queue), UserData::new(data), addresses.clone().unwrap_or_default());
        let callback = free.map(|free| -> Callback {
            Box::new(move || free(owner.get(), count, copy.as_mut_ptr().cast(), data.get()))
        });
        enqueue(queue, (n, waits, event), |on| svm::free_later(on, addresses, callback))
    }
);
