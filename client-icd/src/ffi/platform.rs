//! Platforms and devices.

use std::ffi::c_void;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::args::*;
use super::pointers::*;
use crate::api::device;
use crate::objects::{Device, Object, Platform, handle};
use crate::startup::platforms;

/// The longest list of partition properties. No device has this many compute units.
const PARTITION_WORDS: usize = 1 << 16;

/// Null stands for the first platform.
fn platform_or_first(platform: cl_platform_id) -> ClResult<Arc<Platform>> {
    get_optional(platform)?.or_else(|| platforms().first().cloned()).ok_or(CL_INVALID_PLATFORM)
}

/// Checks the arguments of a call that lists handles, and writes its results.
fn list_into<T: Object>(
    out: OutArray<*mut c_void>,
    count: Out<cl_uint>,
    find: impl FnOnce() -> ClResult<Vec<Arc<T>>>,
) -> ClResult {
    ensure(if out.is_null() { !count.is_null() } else { out.room() > 0 }, CL_INVALID_VALUE)?;
    let found = find();
    count.put(found.as_ref().map_or(0, Vec::len) as u32);
    out.put(found?.iter().map(|object| object.address() as _));
    Ok(())
}

/// The body of `clGetPlatformIDs`.
pub fn list_platforms(out: OutArray<cl_platform_id>, count: Out<cl_uint>) -> ClResult {
    list_into(out, count, || {
        Some(platforms().to_vec()).filter(|all| !all.is_empty()).ok_or(CL_PLATFORM_NOT_FOUND_KHR)
    })
}

/// Copies a list of partition properties with all of its terminators. Its first word says how it ends.
///
/// # Safety
/// `list` is null, or ends as the specification says for its first word.
unsafe fn partition_properties(list: *const cl_device_partition_property) -> ClResult<Vec<i64>> {
    ensure(!list.is_null(), CL_INVALID_VALUE)?;
    // SAFETY: the code below reads the words in order, and none past the list's terminator.
    let word = |index| unsafe { list.wrapping_add(index).read_unaligned() } as i64;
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
    fn clGetPlatformInfo(
        platform: cl_platform_id,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        answer(platform_or_first(platform)?.info.get(name), value, size_out)
    }

    fn clGetDeviceInfo(
        device: cl_device_id,
        name: cl_uint,
        size: usize,
        #[OutBytes(size)] value: *mut c_void,
        #[Out] size_out: *mut usize,
    ) {
        let room = if value.is_null() { usize::MAX } else { size };
        answer(device::info(&*get(device)?, name, room), value, size_out)
    }

    fn clGetDeviceIDs(
        platform: cl_platform_id,
        wanted: cl_device_type,
        room: cl_uint,
        #[OutArray(room)] out: *mut cl_device_id,
        #[Out] count: *mut cl_uint,
    ) {
        let platform = platform_or_first(platform)?;
        list_into(out, count, || device::of_type(&platform, wanted))
    }

    fn clCreateSubDevices(
        parent: cl_device_id,
        properties: *const cl_device_partition_property,
        room: cl_uint,
        #[OutArray(room)] out: *mut cl_device_id,
        #[Out] count: *mut cl_uint,
    ) {
        let parent = get(parent)?;
        ensure(out.is_null() || room > 0, CL_INVALID_VALUE)?;
        // SAFETY: the specification requires the program to pass such a list.
        let properties = unsafe { partition_properties(properties) }?;
        let (total, devices) = device::partition(&parent, properties, out.room())?;
        count.put(total);
        out.put(devices.into_iter().map(|device| handle::publish(device) as _));
        Ok(())
    }

    // The specification says that a root device's reference count does not change.
    fn clRetainDevice(device: cl_device_id) {
        get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::retain::<Device>(device as usize))
    }

    fn clReleaseDevice(device: cl_device_id) {
        get::<Device>(device)?.parent.as_ref().map_or(Ok(()), |_| handle::release::<Device>(device as usize))
    }

    fn clGetDeviceAndHostTimer(
        device: cl_device_id,
        #[Out] on_device: *mut cl_ulong,
        #[Out] on_host: *mut cl_ulong,
    ) {
        let timers = device::timers(&*get(device)?, false, !on_device.is_null() && !on_host.is_null())?;
        on_device.put(timers.device);
        on_host.put(timers.host);
        Ok(())
    }

    fn clGetHostTimer(device: cl_device_id, #[Out] on_host: *mut cl_ulong) {
        on_host.put(device::timers(&*get(device)?, true, !on_host.is_null())?.host);
        Ok(())
    }

    // These two calls are only hints, and the compiler is not in this process.
    fn clUnloadCompiler() {
        Ok(())
    }

    fn clUnloadPlatformCompiler(platform: cl_platform_id) {
        get::<Platform>(platform).map(drop)
    }
);
