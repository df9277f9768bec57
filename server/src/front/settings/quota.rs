//! What each identity may use, across all of its sessions.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use clap::{Args, ValueEnum};
use telecl_cli::settings::time;
use telecl_proto::placement::Applicant;
use telecl_proto::v1::Id;

use crate::admin::Priority;
use crate::front::identity::Identity;

/// One identity's limits. Where a limit is not set, there is none.
#[derive(Args, Clone)]
pub struct Quota {
    /// A device that identities may use: a part of its name, or `#N` for the Nth. May be repeated [default: all]
    #[arg(id = "quota.devices", long = "quota-device", alias = "quota-devices", value_name = "DEVICE", num_args = 0..=1)]
    devices: Option<Vec<String>>,
    /// The device memory of each identity, such as `4GiB`.
    #[arg(id = "quota.memory", long = "quota-memory", value_name = "SIZE", value_parser = size)]
    pub memory: Option<u64>,
    /// The most sessions of each identity at once.
    #[arg(id = "quota.sessions", long = "quota-sessions", value_name = "COUNT")]
    pub sessions: Option<usize>,
    /// The longest that a kernel or a build may take.
    #[arg(id = "quota.time_limit", long = "quota-time-limit", value_name = "TIME", value_parser = time_limit)]
    pub time_limit: Option<Duration>,
    /// Each identity's share of a busy device, in proportion to the others' [default: 1]
    #[arg(id = "quota.weight", long = "quota-weight", value_name = "NUMBER", value_parser = weight)]
    weight: Option<f64>,
    /// On a busy device, a higher priority goes first, and gets ten times the time [default: normal]
    #[arg(id = "quota.priority", long = "quota-priority", value_name = "PRIORITY", value_parser = priority)]
    priority: Option<Priority>,
}

fn weight(text: &str) -> Result<f64, String> {
    let weight = text.parse().ok().filter(|weight| (0.001..=1000.0).contains(weight));
    weight.ok_or_else(|| format!("`{text}` is not a weight, which is a number from 0.001 to 1000"))
}

fn priority(text: &str) -> Result<Priority, String> {
    Priority::from_str(text, true)
        .map_err(|_| format!("`{text}` is not a priority: give high, normal or low"))
}

pub(super) fn size(text: &str) -> Result<u64, String> {
    let bytes = text.parse::<ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes >= 1 << 20);
    bytes.ok_or_else(|| format!("`{text}` is not a size of 1 MiB or more: give its unit, as in \"4GiB\""))
}

fn time_limit(text: &str) -> Result<Duration, String> {
    Some(time(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("a time limit is 0: leave it out for no limit".into())
}

impl Quota {
    /// Takes from `other` each limit that this quota does not set.
    fn or(self, other: &Self) -> Self {
        Self {
            devices: self.devices.or_else(|| other.devices.clone()),
            memory: self.memory.or(other.memory),
            sessions: self.sessions.or(other.sessions),
            time_limit: self.time_limit.or(other.time_limit),
            weight: self.weight.or(other.weight),
            priority: self.priority.or(other.priority),
        }
    }

    pub fn weight(&self) -> f64 {
        self.weight.unwrap_or(1.0)
    }

    pub fn priority(&self) -> Priority {
        self.priority.unwrap_or_default()
    }

    /// Whether it allows the device with this number and name.
    pub fn allows_device(&self, number: usize, name: &str) -> bool {
        (self.devices.as_ref())
            .is_none_or(|patterns| patterns.iter().any(|it| names_device(it, number, name)))
    }
}

/// Whether an entry of `quota.devices` means the device with this number and name.
pub fn names_device(pattern: &str, number: usize, name: &str) -> bool {
    pattern == format!("#{number}") || name.to_lowercase().contains(&pattern.to_lowercase())
}

/// The quotas of all identities.
#[derive(Clone)]
pub struct Quotas {
    /// The table `[quota]`, for each identity that has no table of its own.
    usual: Quota,
    /// The tables `[identities.NAME]` and `[users.UID]`.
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
        Ok(Self { usual, particular })
    }

    pub fn of(&self, identity: &Identity) -> &Quota {
        self.particular.get(identity).unwrap_or(&self.usual)
    }

    /// The identities that have a table of their own.
    pub fn identities(&self) -> impl Iterator<Item = &Identity> {
        self.particular.keys()
    }

    /// The entries of `devices` in all quotas.
    pub fn device_patterns(&self) -> impl Iterator<Item = &String> {
        self.particular.values().chain([&self.usual]).flat_map(|quota| &quota.devices).flatten()
    }

    /// An identity as the placement board sees it, with its quota of sessions.
    pub fn applicant(&self, identity: &Identity, lease: Option<Id>) -> Applicant<Identity> {
        Applicant { who: identity.clone(), quota: self.of(identity).sessions.unwrap_or(usize::MAX), lease }
    }
}
