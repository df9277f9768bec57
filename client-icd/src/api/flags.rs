//! The rules for `cl_mem_flags`.

use opencl_sys::*;
use telecl_proto::queries::FORCED_HOST_MEMORY;
use telecl_proto::{ClResult, ensure};

use crate::objects::{Context, Memory};

/// The server's driver sees these. The client handles the flags about host memory and host access by itself.
pub const KERNEL_ACCESS: u64 = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
const HOST_ACCESS: u64 = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
const HOST_MEMORY: u64 = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

/// Checks the flags of an object that has storage of its own, and returns those that the driver sees.
pub fn for_driver(context: &Context, flags: u64) -> ClResult<u64> {
    let hint = flags & CL_MEM_FORCE_HOST_MEMORY_INTEL;
    ensure(hint == 0 || context.has_extension(FORCED_HOST_MEMORY), CL_INVALID_VALUE)?;
    check(flags & !hint).map(|()| flags & KERNEL_ACCESS | hint)
}

fn check(flags: u64) -> ClResult {
    let known = flags & !(KERNEL_ACCESS | HOST_ACCESS | HOST_MEMORY) == 0;
    let exclusive = (flags & KERNEL_ACCESS).count_ones() <= 1 && (flags & HOST_ACCESS).count_ones() <= 1;
    let uses_alone = flags & CL_MEM_USE_HOST_PTR == 0 || flags & HOST_MEMORY == CL_MEM_USE_HOST_PTR;
    ensure(known && exclusive && uses_alone, CL_INVALID_VALUE)
}

pub fn check_host_pointer(flags: u64, is_given: bool) -> ClResult {
    ensure(is_given == (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR) != 0), CL_INVALID_HOST_PTR)
}

/// The flags of a sub-buffer or an image that shares its parent's storage. They may only narrow its rights.
pub fn inherit(flags: u64, parent: u64) -> ClResult<u64> {
    check(flags)?;
    let (kernel, host) = (flags & KERNEL_ACCESS, flags & HOST_ACCESS);
    let (parent_kernel, parent_host) = (parent & KERNEL_ACCESS, parent & HOST_ACCESS);
    let kernel_fits = kernel == 0 || kernel == parent_kernel || parent_kernel & !CL_MEM_READ_WRITE == 0;
    let host_fits = host == 0 || host == parent_host || parent_host == 0 || host == CL_MEM_HOST_NO_ACCESS;
    ensure(kernel_fits && host_fits && flags & HOST_MEMORY == 0, CL_INVALID_VALUE)?;
    let or_parent = |own, parent| if own == 0 { parent } else { own };
    Ok(or_parent(kernel, parent_kernel) | or_parent(host, parent_host) | parent & HOST_MEMORY)
}

/// Checks that the host may read the object or, if `reads` is false, write it.
pub fn check_host_access(memory: &Memory, reads: bool) -> ClResult {
    let other_way = if reads { CL_MEM_HOST_WRITE_ONLY } else { CL_MEM_HOST_READ_ONLY };
    ensure(memory.flags & (other_way | CL_MEM_HOST_NO_ACCESS) == 0, CL_INVALID_OPERATION)
}
