//! The devices that this server offers, and which of them a quota allows.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Result, ensure};
use opencl_sys::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_NAME, CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU};
use telecl_proto::placement::narrow;
use telecl_proto::prediction::{Digest, Hasher, device_kind};
use telecl_proto::v1::{DeviceDescription, Id, PlatformDescription};

use super::settings::{Policy, Quota, Quotas, names_device};

/// The devices as the drivers described them when the server started.
pub struct Devices {
    platforms: Vec<PlatformDescription>,
    /// The devices of all platforms, in the platforms' order.
    all: Vec<Device>,
}

pub struct Device {
    pub id: Id,
    /// Devices are numbered from 1, in the log and in quotas.
    pub number: usize,
    pub name: String,
    pub memory_bytes: u64,
    is_cpu: bool,
}

impl Device {
    fn new(number: usize, description: &DeviceDescription) -> Self {
        let info = description.info.as_ref();
        Self {
            id: description.id.unwrap_or_default(),
            number,
            name: info.map(|info| info.text(CL_DEVICE_NAME)).unwrap_or_default(),
            memory_bytes: info.map_or(0, |info| info.number(CL_DEVICE_GLOBAL_MEM_SIZE)),
            is_cpu: info.is_some_and(|info| info.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{} {}", self.number, self.name)
    }
}

impl Devices {
    pub fn new(platforms: Vec<PlatformDescription>) -> Self {
        let numbered = (1..).zip(platforms.iter().flat_map(|platform| &platform.devices));
        Self { all: numbered.map(|(number, device)| Device::new(number, device)).collect(), platforms }
    }

    /// Workers name a device by its index in this list.
    pub fn all(&self) -> &[Device] {
        &self.all
    }

    pub fn allowed_by(&self, quota: &Quota) -> impl Iterator<Item = &Device> {
        self.all.iter().filter(|device| quota.allows_device(device.number, &device.name))
    }

    pub fn ids_allowed_by(&self, quota: &Quota) -> Vec<Id> {
        self.allowed_by(quota).map(|device| device.id).collect()
    }

    /// Whether a quota allows a CPU device. A kernel on such a device is native code inside the worker's process,
    /// and so can take control of the worker.
    pub fn allows_native_code(&self, quota: &Quota) -> bool {
        self.allowed_by(quota).any(|device| device.is_cpu)
    }

    /// The platforms as an identity with this quota sees them: only its devices, with no more than its memory.
    pub fn platforms_for(&self, quota: &Quota, policy: &Policy) -> Vec<PlatformDescription> {
        let (allowed, mut platforms) = (self.ids_allowed_by(quota), self.platforms.clone());
        narrow(&mut platforms, |device| allowed.contains(&device));
        let devices = platforms.iter_mut().flat_map(|platform| &mut platform.devices);
        devices.flat_map(|device| &mut device.info).for_each(|info| {
            info.limit_memory(Some(policy.offered(info.number(CL_DEVICE_GLOBAL_MEM_SIZE))));
            info.limit_memory(quota.memory)
        });
        platforms
    }

    /// See `Opened.prediction_scope`. Another release may describe a program differently.
    pub fn prediction_scope(&self) -> Digest {
        let kinds = self.platforms.iter().flat_map(|platform| {
            platform.devices.iter().map(|device| device_kind(platform.info.as_ref(), device.info.as_ref()))
        });
        Hasher::new("server").with(env!("CARGO_PKG_VERSION")).with_all(BTreeSet::from_iter(kinds)).finish()
    }

    /// Fails if a quota names a device that this server does not have.
    pub fn check_quotas(&self, quotas: &Quotas) -> Result<()> {
        for pattern in quotas.device_patterns() {
            ensure!(
                self.all.iter().any(|device| names_device(pattern, device.number, &device.name)),
                "a quota names the device `{pattern}`, but this server has only: {}",
                self.all.iter().map(Device::to_string).collect::<Vec<_>>().join(", ")
            );
        }
        Ok(())
    }
}
