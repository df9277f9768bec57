//! What each identity may use, across all of its sessions.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use opencl_sys::CL_DEVICE_NAME;
use telecl_cli::settings::time;
use telecl_cli::text::slip_for;
use telecl_proto::placement::narrow;
use telecl_proto::v1::{DeviceDescription, Id, PlatformDescription};

use super::identity::{Identity, LOCAL, NAMED};
use super::invites;
use crate::state::StateDir;

/// What is not set is not limited.
#[derive(Args, Clone)]
pub struct Quota {
    /// A device that identities may use: a part of its name, or `#N` for the Nth. May be repeated [default: all]
    #[arg(id = "quota.devices", long = "quota-device", alias = "quota-devices", value_name = "DEVICE", num_args = 0..=1)]
    devices: Option<Vec<String>>,
    /// The device memory of each identity, such as `4GiB`.
    #[arg(id = "quota.memory", long = "quota-memory", value_name = "SIZE", value_parser = size)]
    memory: Option<u64>,
    /// The most sessions of each identity at once.
    #[arg(id = "quota.sessions", long = "quota-sessions", value_name = "COUNT")]
    pub sessions: Option<usize>,
    /// The longest that a kernel or a build may take.
    #[arg(id = "quota.time_limit", long = "quota-time-limit", value_name = "TIME", value_parser = time)]
    pub time_limit: Option<Duration>,
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes >= 1 << 20);
    bytes.ok_or_else(|| format!("`{text}` is not a size of 1 MiB or more: give its unit, as in \"4GiB\""))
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
        self.memory
    }

    /// The ids of the devices that it allows.
    pub fn devices(&self, platforms: &[PlatformDescription]) -> Vec<Id> {
        let is_allowed = |&(number, device): &(usize, _)| {
            self.devices
                .as_ref()
                .is_none_or(|wanted| wanted.iter().any(|wanted| matches(wanted, number, device)))
        };
        let all = (1..).zip(platforms.iter().flat_map(|platform| &platform.devices));
        all.filter(is_allowed).filter_map(|(_, device)| device.id).collect()
    }

    /// The platforms as an identity with this quota sees them.
    pub fn view(&self, platforms: &[PlatformDescription]) -> Vec<PlatformDescription> {
        let (allowed, mut platforms) = (self.devices(platforms), platforms.to_vec());
        narrow(&mut platforms, |device| allowed.contains(&device));
        let devices = platforms.iter_mut().flat_map(|platform| &mut platform.devices);
        devices.flat_map(|device| &mut device.info).for_each(|info| info.limit_memory(self.memory));
        platforms
    }
}

pub fn name_of(device: &DeviceDescription) -> String {
    device.info.as_ref().map(|info| info.text(CL_DEVICE_NAME)).unwrap_or_default()
}

fn matches(wanted: &str, number: usize, device: &DeviceDescription) -> bool {
    wanted == format!("#{number}") || name_of(device).to_lowercase().contains(&wanted.to_lowercase())
}

/// What the spellings of one name have in common.
fn fold(name: &str) -> String {
    name.to_lowercase().trim_start_matches(NAMED).trim_start_matches(LOCAL).replace(['.', '_'], "-")
}

pub struct Quotas {
    usual: Quota,
    particular: HashMap<Identity, Quota>,
}

impl Quotas {
    pub fn new(usual: Quota, named: Vec<(String, Quota)>, users: Vec<(String, Quota)>) -> Result<Self> {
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
                quota.time_limit.is_none_or(|time| !time.is_zero()),
                "a time limit is 0: leave it out for no limit"
            );
        }
        Ok(Self { usual, particular })
    }

    pub fn of(&self, identity: &Identity) -> &Quota {
        self.particular.get(identity).unwrap_or(&self.usual)
    }

    /// A sentence for each quota whose name was not invited here, and looks like a slip.
    pub fn doubts(&self, state: &StateDir) -> Vec<String> {
        let invited = invites::list(state).unwrap_or_default();
        let invited = || invited.iter().map(|record| record.name.as_str());
        let doubt = |name: String| {
            let advice = if let Some(meant) = invited().find(|other| fold(other) == fold(&name)) {
                format!("did you mean {meant}?")
            } else if let Some(meant) = name.strip_prefix(NAMED) {
                format!("did you mean {meant}? The log puts `{NAMED}` before a name")
            } else if let Ok(uid) = name.trim_start_matches(LOCAL).parse::<u32>() {
                format!("for a user on a Unix socket, write [users.{uid}]")
            } else if name == Identity::Anonymous.name() {
                "the clients of an insecure server have [quota]".into()
            } else {
                format!("did you mean {}?", slip_for(&name, invited())?)
            };
            Some(format!("[identities.{name}] names nobody who was invited here: {advice}"))
        };
        self.names().filter(|name| invited().all(|other| other != name)).filter_map(doubt).collect()
    }

    /// A sentence if an identity has no quota of its own, but one is written for another spelling of its name.
    /// The identity may have a certificate, or an invite that was made later or on another server.
    pub fn doubt_about(&self, identity: &Identity) -> Option<String> {
        let own = identity.name();
        let written = self.names().find(|name| fold(name) == fold(&own))?;
        let table = match identity {
            _ if self.particular.contains_key(identity) => return None,
            Identity::Named(name) => format!("identities.{name}"),
            Identity::Local(uid) => format!("users.{uid}"),
            Identity::Anonymous => "quota".into(),
        };
        Some(format!("[identities.{written}] does not apply to {own}: for that, write [{table}]"))
    }

    /// Those of the tables `[identities.NAME]`.
    fn names(&self) -> impl Iterator<Item = String> {
        self.particular.keys().filter(|identity| matches!(identity, Identity::Named(_))).map(Identity::name)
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
