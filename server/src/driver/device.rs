//! Platforms and devices.

use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use opencl_sys::*;
use telecl_proto::answers::{number, version_in};
use telecl_proto::v1::{Answers, Timers};
use telecl_proto::{ClResult, check, ensure, queries};

use super::api::{self, extension, query};
use super::extensions::Extensions;
use super::quirks::Quirks;
use crate::meter::Meter;

pub struct Platform {
    pub info: Answers,
    pub devices: Vec<Arc<Device>>,
    /// An index into `devices`.
    pub default_device: usize,
}

pub struct Device {
    pub(super) raw: cl_device_id,
    pub(super) platform: cl_platform_id,
    /// Only a sub-device has a parent, and only a sub-device is released when it is dropped.
    parent: Option<Arc<Device>>,
    has_timers: bool,
    platform_version: (u32, u32),
    extensions: OnceLock<Extensions>,
    /// See [`Device::clock_shift`].
    clock_shift: OnceLock<Timers>,
    pub info: Answers,
    pub quirks: Quirks,
    pub meter: Arc<Meter>,
}

// SAFETY: the specification makes every call on a device thread-safe.
unsafe impl Send for Device {}
// SAFETY: the specification makes every call on a device thread-safe.
unsafe impl Sync for Device {}

/// Loads the drivers, and returns the platforms that have devices.
pub fn platforms() -> anyhow::Result<Vec<Platform>> {
    api::load().context(telecl_cli::sys::NO_LOADER)?;
    let found = opencl3::platform::get_platforms().unwrap_or_default();
    let mut meters = (0..).map(Meter::new);
    let describe = |platform: &opencl3::platform::Platform| {
        let raw = platform.id();
        let ids = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        let default = platform.get_devices(CL_DEVICE_TYPE_DEFAULT).unwrap_or_default();
        Platform {
            info: Answers::collect(queries::platform(), |name| {
                // SAFETY: the loader gave this platform, and `query` passes a buffer with its size.
                query(|size, value, out| Ok(unsafe { cl!(clGetPlatformInfo(raw, name, size, value, out)) }))
            }),
            default_device: ids.iter().position(|id| default.contains(id)).unwrap_or(0),
            devices: ids
                .into_iter()
                .zip(&mut meters)
                .map(|(id, meter)| Device::new(id, raw, None, meter))
                .collect(),
        }
    };
    Ok(found.iter().map(describe).filter(|platform| !platform.devices.is_empty()).collect())
}

impl Device {
    fn new(
        raw: cl_device_id,
        platform: cl_platform_id,
        parent: Option<Arc<Self>>,
        meter: Arc<Meter>,
    ) -> Arc<Self> {
        let info = Answers::collect(queries::device(), |name| {
            // SAFETY: the driver gave this device, and `query` passes a buffer with its size.
            let value =
                query(|size, value, out| Ok(unsafe { cl!(clGetDeviceInfo(raw, name, size, value, out)) }))?;
            if !queries::STRING_LISTS.contains(&name) {
                return Ok(value);
            }
            let strings = value.chunks_exact(8).map(|pointer| number(pointer) as *const _);
            // SAFETY: this answer points to terminated strings that the driver owns.
            Ok(strings
                .flat_map(|text| unsafe { CStr::from_ptr(text) }.to_bytes_with_nul())
                .copied()
                .collect())
        });
        let owner = opencl3::platform::Platform::new(platform);
        let resolution = owner.get_data(CL_PLATFORM_HOST_TIMER_RESOLUTION);
        Arc::new(Self {
            raw,
            platform,
            parent,
            has_timers: resolution.is_ok_and(|bytes| number(&bytes) != 0),
            platform_version: version_in(&owner.version().unwrap_or_default()),
            extensions: OnceLock::new(),
            clock_shift: OnceLock::new(),
            quirks: Quirks::of(&info, &owner.name().unwrap_or_default()),
            info,
            meter,
        })
    }

    /// Fails unless the device has this version of OpenCL. An older driver's dispatch table lacks the later calls,
    /// and the loader does not check for that.
    pub fn needs(&self, version: (u32, u32)) -> ClResult {
        ensure(version_in(&self.info.text(CL_DEVICE_VERSION)) >= version, CL_INVALID_OPERATION)
    }

    /// Refuses a query about a program that is newer than the driver, as the driver itself should.
    pub fn knows_query(&self, name: u32) -> ClResult {
        ensure(self.platform_version >= queries::first_version(name), CL_INVALID_VALUE)
    }

    /// The function that OpenCL 2.1 took from an extension: `core`, or on an older driver the extension's.
    ///
    /// # Safety
    /// `F` is the type of the function pointer called `name`.
    pub(super) unsafe fn since_2_1<F: Copy>(&self, core: Option<F>, name: &CStr) -> ClResult<F> {
        // SAFETY: the caller promises that `F` is the function's type.
        core.filter(|_| self.needs((2, 1)).is_ok())
            .map_or_else(|| unsafe { extension(self.platform, name) }, Ok)
    }

    pub(super) fn extensions(&self) -> &Extensions {
        self.extensions.get_or_init(|| Extensions::of(self.platform, &self.info))
    }

    pub fn is_cpu(&self) -> bool {
        self.info.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0
    }

    /// The root device of a sub-device, or else the device itself.
    pub(super) fn root(&self) -> &Self {
        self.parent.as_ref().map_or(self, |parent| parent.root())
    }

    pub fn shares_root_with(&self, other: &Self) -> bool {
        self.root().raw == other.root().raw
    }

    /// Makes up to `room` sub-devices, and says how many the partition has.
    pub fn partition(self: &Arc<Self>, properties: &[i64], room: usize) -> ClResult<(u32, Vec<Arc<Self>>)> {
        // These words end every kind of property list, whatever the client has sent.
        let properties: Vec<isize> =
            properties.iter().map(|&word| word as isize).chain([0, -1, 0, 0]).collect();
        let (mut ids, mut count) = (vec![null_mut(); room], 0);
        let out = if room == 0 { null_mut() } else { ids.as_mut_ptr() };
        // SAFETY: the list is terminated, and `out` has room for that many.
        check(unsafe {
            cl!(clCreateSubDevices(self.raw, properties.as_ptr(), room as u32, out, &mut count))
        })?;
        ids.truncate(count as usize);
        Ok((
            count,
            ids.into_iter()
                .map(|id| Self::new(id, self.platform, Some(self.clone()), self.meter.clone()))
                .collect(),
        ))
    }

    /// What is added, with wrapping, to the driver's times before the program sees them. It makes them go on from
    /// those of the session's previous worker.
    pub fn clock_shift(&self) -> Timers {
        self.root().clock_shift.get().copied().unwrap_or_default()
    }

    /// Only the first call for a root device and its parts counts.
    pub fn shift_clock(&self, shift: Timers) {
        self.root().clock_shift.get_or_init(|| shift);
    }

    pub fn timers(&self, host_only: bool) -> ClResult<Timers> {
        ensure(self.has_timers, CL_INVALID_OPERATION)?;
        let mut timers = Timers::default();
        check(if host_only {
            // SAFETY: the pointer is to a live number.
            unsafe { cl!(clGetHostTimer(self.raw, &mut timers.host)) }
        } else {
            // SAFETY: both pointers are to live numbers.
            unsafe { cl!(clGetDeviceAndHostTimer(self.raw, &mut timers.device, &mut timers.host)) }
        })?;
        Ok(timers)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some(release) =
            api::functions().and_then(|table| table.clReleaseDevice).filter(|_| self.parent.is_some())
        {
            // SAFETY: this is the reference that creating the sub-device gave.
            unsafe { release(self.raw) };
        }
    }
}

pub(super) fn raw_list(devices: &[Arc<Device>]) -> Vec<cl_device_id> {
    devices.iter().map(|device| device.raw).collect()
}
