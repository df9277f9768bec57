//! What each identity may use, across all of its sessions.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use opencl_sys::CL_DEVICE_NAME;
use serde::Deserialize;
use telecl_proto::v1::{DeviceDescription, PlatformDescription};

use super::identity::Identity;
use crate::settings::Time;

/// What is not set is not limited.
#[derive(Args, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quota {
    /// A device that identities may use: a part of its name, or `#N` for the Nth. May be repeated [default: all]
    #[arg(long = "quota-device", value_name = "DEVICE")]
    devices: Option<Vec<String>>,
    /// The device memory of each identity, such as `4GiB`.
    #[arg(long = "quota-memory", value_name = "SIZE")]
    memory: Option<ByteSize>,
    /// The most sessions of each identity at once.
    #[arg(long = "quota-sessions", value_name = "COUNT")]
    pub sessions: Option<usize>,
    /// The longest that a kernel or a build may take.
    #[arg(long = "quota-time-limit", value_name = "TIME")]
    pub time_limit: Option<Time>,
}

impl Quota {
    pub fn or(self, other: &Self) -> Self {
        Self {
            devices: self.devices.or_else(|| other.devices.clone()),
            memory: self.memory.or(other.memory),
            sessions: self.sessions.or(other.sessions),
            time_limit: self.time_limit.or(other.time_limit),
        }
    }

    pub fn memory(&self) -> Option<u64> {
        self.memory.map(|size| size.as_u64())
    }

    /// The platforms as an identity with this quota sees them.
    pub fn view(&self, platforms: &[PlatformDescription]) -> Vec<PlatformDescription> {
        let (mut platforms, mut number) = (platforms.to_vec(), 0);
        for platform in &mut platforms {
            platform.devices.retain(|device| {
                number += 1;
                self.devices
                    .as_ref()
                    .is_none_or(|wanted| wanted.iter().any(|wanted| matches(wanted, number, device)))
            });
            if !platform.devices.iter().any(|device| device.id == platform.default_device) {
                platform.default_device = platform.devices.first().and_then(|device| device.id);
            }
            platform
                .devices
                .iter_mut()
                .flat_map(|device| &mut device.info)
                .for_each(|info| info.limit_memory(self.memory()));
        }
        platforms.retain(|platform| !platform.devices.is_empty());
        platforms
    }
}

pub fn name_of(device: &DeviceDescription) -> String {
    device.info.as_ref().map(|info| info.text(CL_DEVICE_NAME)).unwrap_or_default()
}

fn matches(wanted: &str, number: usize, device: &DeviceDescription) -> bool {
    wanted == format!("#{number}") || name_of(device).to_lowercase().contains(&wanted.to_lowercase())
}

pub struct Quotas {
    usual: Quota,
    particular: HashMap<Identity, Quota>,
}

impl Quotas {
    pub fn new(usual: Quota, named: BTreeMap<String, Quota>, users: BTreeMap<String, Quota>) -> Result<Self> {
        let mut particular = HashMap::new();
        for (name, quota) in named {
            let identity = Identity::Named(name.parse().with_context(|| format!("[identities.{name}]"))?);
            particular.insert(identity, quota.or(&usual));
        }
        for (uid, quota) in users {
            let number = uid
                .parse()
                .ok()
                .with_context(|| format!("[users.{uid}]: give the number that `id -u` prints"))?;
            particular.insert(Identity::Local(number), quota.or(&usual));
        }
        for quota in particular.values().chain([&usual]) {
            ensure!(
                quota.memory().is_none_or(|bytes| bytes >= 1 << 20),
                "a memory quota is under 1 MiB: give its unit, as in \"4GiB\""
            );
            ensure!(
                quota.time_limit.is_none_or(|time| !time.0.is_zero()),
                "a time limit is 0: leave it out for no limit"
            );
        }
        Ok(Self { usual, particular })
    }

    pub fn of(&self, identity: &Identity) -> &Quota {
        self.particular.get(identity).unwrap_or(&self.usual)
    }

    /// Refuses a quota that names a device which is not there.
    pub fn check(&self, platforms: &[PlatformDescription]) -> Result<()> {
        let devices = || (1..).zip(platforms.iter().flat_map(|platform| &platform.devices));
        for wanted in self.particular.values().chain([&self.usual]).flat_map(|quota| &quota.devices).flatten()
        {
            let all: Vec<_> =
                devices().map(|(number, device)| format!("#{number} {}", name_of(device))).collect();
            let exists = devices().any(|(number, device)| matches(wanted, number, device));
            ensure!(
                exists,
                "a quota names the device `{wanted}`, but this server has only: {}",
                all.join(", ")
            );
        }
        Ok(())
    }
}
