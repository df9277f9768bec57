//! Giving a kernel pointers: as arguments, and by saying what it reaches through stored ones.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::{DEVICE_ADDRESS, UNIFIED_MEMORY};
use telecl_proto::raw::RawBytes;
use telecl_proto::v1::{ParameterKind, SlabKind};
use telecl_proto::{ClResult, ensure};

use super::kernel::parameter;
use super::usm;
use crate::objects::{Argument, Kernel, Memory};
use crate::shadow::Listed;

/// Sets an argument whose parameter must be a global or constant pointer. For any other, the error is `wrong_kind`.
fn set(
    kernel: &Kernel,
    index: u32,
    wrong_kind: i32,
    address: usize,
    pointer: ClResult<Argument>,
) -> ClResult {
    ensure(parameter(kernel, index)?.kind() == ParameterKind::Pointer, wrong_kind)?;
    kernel.arguments.lock()[index as usize] = Some(if address == 0 { Argument::Null } else { pointer? });
    Ok(())
}

pub fn set_svm_argument(kernel: &Kernel, index: u32, address: usize) -> ClResult {
    let context = &kernel.program.context;
    ensure(context.has_svm(), CL_INVALID_OPERATION)?;
    let found = context.shadow.find_for_kernel(address).next().ok_or(CL_INVALID_ARG_VALUE);
    set(kernel, index, CL_INVALID_ARG_VALUE, address, found.map(|_| Argument::Svm(address)))
}

/// This call and `set_address_argument` accept any address, as their extensions allow if the kernel does not use it.
pub fn set_usm_argument(kernel: &Kernel, index: u32, address: usize) -> ClResult {
    ensure(kernel.program.context.has_extension(UNIFIED_MEMORY), CL_INVALID_OPERATION)?;
    set(kernel, index, CL_INVALID_ARG_VALUE, address, Ok(Argument::Usm(address)))
}

pub fn set_address_argument(kernel: &Kernel, index: u32, address: u64) -> ClResult {
    ensure(kernel.program.context.has_extension(DEVICE_ADDRESS), CL_INVALID_OPERATION)?;
    set(kernel, index, CL_INVALID_ARG_INDEX, address as usize, Ok(Argument::DeviceAddress(address)))
}

/// `value` is `None` for a null pointer.
pub fn set_exec_info(kernel: &Kernel, name: u32, size: usize, value: Option<RawBytes<'_>>) -> ClResult {
    let value = value.filter(|_| size <= isize::MAX as usize);
    let context = &kernel.program.context;
    let addresses = |is_supported| {
        ensure(is_supported, CL_INVALID_OPERATION)?;
        ensure(size.is_multiple_of(size_of::<usize>()) && (value.is_some() || size == 0), CL_INVALID_VALUE)?;
        let mut rest = value.unwrap_or(RawBytes::from(&[][..]));
        let next = move |_| u64::from_ne_bytes(rest.split_off(size_of::<u64>()).to_array());
        ClResult::Ok((0..size / size_of::<u64>()).map(next).filter(|&at| at != 0))
    };
    let flag = |is_supported| {
        ensure(is_supported, CL_INVALID_OPERATION)?;
        value
            .filter(|_| size == size_of::<cl_bool>())
            .map(|value| cl_bool::from_ne_bytes(value.to_array()) != 0)
            .ok_or(CL_INVALID_VALUE)
    };
    let set_kind = |kind: SlabKind| {
        let is_set = flag(context.devices.iter().any(|device| usm::supports(device, kind)))?;
        let kinds = &mut kernel.indirect.lock().kinds;
        *kinds = if is_set { *kinds | kind.bit() } else { *kinds & !kind.bit() };
        Ok(())
    };
    let find = |address| context.shadow.find_for_kernel(address as usize).next();
    match name {
        CL_KERNEL_EXEC_INFO_SVM_PTRS => {
            let listed = addresses(context.has_svm())?.map(find).collect::<Option<_>>();
            kernel.indirect.lock().svm = Listed::new(listed.ok_or(CL_INVALID_VALUE)?);
        }
        CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL => {
            let listed = addresses(context.has_extension(UNIFIED_MEMORY))?.filter_map(find).collect();
            kernel.indirect.lock().usm = Listed::new(listed);
        }
        CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT => {
            let find = |address| Memory::at_address(context, address).as_ref().map(Arc::downgrade);
            let listed = addresses(context.has_extension(DEVICE_ADDRESS))?.map(find).collect::<Option<_>>();
            kernel.indirect.lock().buffers = listed.ok_or(CL_INVALID_VALUE)?;
        }
        CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM => ensure(!flag(context.has_svm())?, CL_INVALID_OPERATION)?,
        CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL => return set_kind(SlabKind::Host),
        CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL => return set_kind(SlabKind::Device),
        CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL => return set_kind(SlabKind::Shared),
        _ => return Err(CL_INVALID_VALUE),
    }
    Ok(())
}
