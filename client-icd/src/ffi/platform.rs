//! Platforms and devices.

use std::ffi::c_void;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use crate::api::device;
use crate::objects::{Device, Object, Platform, handle};
use crate::startup::platforms;

/// More than any device has compute units.
const PARTITION_WORDS: usize = 1 << 16;

/// Null stands for the first platform.
fn platform_or_first(platform: cl_platform_id) -> ClResult<Arc<Platform>> {
    get_optional(platform)?.or_else(|| platforms().first().cloned()).ok_or(CL_INVALID_PLATFORM)
}

/// The checks and results of a call that lists handles.
unsafe fn list_into<T: Object>(
    room: cl_uint,
    out: *mut *mut c_void,
    count: *mut cl_uint,
    find: impl FnOnce() -> ClResult<Vec<Arc<T>>>,
) -> ClResult {
    ensure(if out.is_null() { !count.is_null() } else { room > 0 }, CL_INVALID_VALUE)?;
    let found = find();
    // SAFETY: the caller passes the program's own places.
    unsafe {
        put(count, found.as_ref().map_or(0, Vec::len) as u32);
        put_all(out, room as usize, found?.iter().map(|object| object.address() as _));
    }
    Ok(())
}

/// The list with all of its terminators. Its first word says how it ends.
unsafe fn partition_properties(list: *const cl_device_partition_property) -> ClResult<Vec<i64>> {
    ensure(!list.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the caller passes the program's list, and no word is read past its end.
    let word = |index| unsafe { list.add(index).read_unaligned() } as i64;
    let until = |end| (1..PARTITION_WORDS).find(|&index| word(index) == end).ok_or(CL_INVALID_VALUE);
    let last = match word(0) as isize {
        CL_DEVICE_PARTITION_EQUALLY | CL_DEVICE_PARTITION_BY_AFFINITY_DOMAIN => 1,
        CL_DEVICE_PARTITION_BY_COUNTS => until(0)?,
        key if key == CL_DEVICE_PARTITION_BY_NAMES_INTEL as isize => until(-1)?,
        _ => return Err(CL_INVALID_VALUE),
    };
    Ok((0..=last).map(word).chain([0]).collect())
}

calls!(
    fn clGetPlatformIDs(room: cl_uint, out: *mut cl_platform_id, count: *mut cl_uint) {
        super::dispatch::install();
        list_into(room, out, count, || {
            Some(platforms().to_vec()).filter(|all| !all.is_empty()).ok_or(CL_PLATFORM_NOT_FOUND_KHR)
        })
    }

    fn clGetPlatformInfo(
        platform: cl_platform_id,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        answer(platform_or_first(platform)?.info.get(name), size, value, size_out)
    }

    fn clGetDeviceInfo(
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        value: *mut c_void,
        size_out: *mut usize,
    ) {
        let room = if value.is_null() { usize::MAX } else { size };
        answer(device::info(&*get(device)?, name, room), size, value, size_out)
    }

    fn clGetDeviceIDs(
        platform: cl_platform_id,
        wanted: cl_device_type,
        room: cl_uint,
        out: *mut cl_device_id,
        count: *mut cl_uint,
    ) {
        let platform = platform_or_first(platform)?;
        list_into(room, out, count, || device::of_type(&platform, wanted))
    }

    fn clCreateSubDevices(
        parent: cl_device_id,
        properties: *const cl_device_partition_property,
        room: cl_uint,
        out: *mut cl_device_id,
        count: *mut cl_uint,
    ) {
        let parent = get(parent)?;
        ensure(out.is_null() || room > 0, CL_INVALID_VALUE)?;
        let room = if out.is_null() { 0 } else { room as usize };
        let (total, devices) = device::partition(&parent, partition_properties(properties)?, room)?;
        put(count, total);
        put_all(out, room, devices.into_iter().map(|device| handle::publish(device) as _));
        Ok(())
    }

    // A root device's count does not change.
    fn clRetainDevice(device: cl_device_id) {
        get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::retain::<Device>(device as usize))
    }

    fn clReleaseDevice(device: cl_device_id) {
        get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::release::<Device>(device as usize))
    }

    fn clGetDeviceAndHostTimer(device: cl_device_id, on_device: *mut cl_ulong, on_host: *mut cl_ulong) {
        let timers = device::timers(&*get(device)?, false, !on_device.is_null() && !on_host.is_null())?;
        put(on_device, timers.device);
        put(on_host, timers.host);
        Ok(())
    }

    fn clGetHostTimer(device: cl_device_id, on_host: *mut cl_ulong) {
        put(on_host, device::timers(&*get(device)?, true, !on_host.is_null())?.host);
        Ok(())
    }

    // Both are hints, and the compiler is not in this process.
    fn clUnloadCompiler() {
        Ok(())
    }

    fn clUnloadPlatformCompiler(platform: cl_platform_id) {
        get::<Platform>(platform).map(drop)
    }
);
