//! The settings that a reload can change while the server runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use telecl_proto::placement::Limits;

use super::options::Options;
use super::part::Part;
use super::quota::{Quota, Quotas};
use crate::control::Bounds;
use crate::front::identity::Identity;

/// Who may have what.
pub struct Policy {
    pub quotas: Quotas,
    pub labels: BTreeMap<String, String>,
    pub limits: Limits,
    pub device_memory: Option<Part>,
}

/// The policy that is in force.
pub struct Live(Mutex<Arc<Policy>>);

impl Policy {
    pub fn new(options: &Options, quotas: Quotas) -> Self {
        Self {
            quotas,
            labels: options.labels(),
            limits: options.limits(),
            device_memory: options.device_memory,
        }
    }

    pub fn bounds_of(&self, identity: &Identity) -> Bounds {
        let &Quota { memory, time_limit, .. } = self.quotas.of(identity);
        Bounds { memory, limits_devices: self.device_memory.is_some(), time_limit }
    }

    /// How much the server offers of a device that has this much memory.
    pub fn offered(&self, whole: u64) -> u64 {
        self.device_memory.map_or(whole, |part| part.of(whole))
    }

    /// Whether the setting with this key is a part of a policy.
    pub fn has(key: &str) -> bool {
        key.starts_with("quota.")
            || ["labels", "max_sessions", "max_device_sessions", "device_memory"].contains(&key)
    }
}

impl Live {
    pub fn new(policy: Policy) -> Self {
        Self(Mutex::new(policy.into()))
    }

    pub fn get(&self) -> Arc<Policy> {
        self.0.lock().clone()
    }

    pub fn set(&self, policy: Policy) {
        *self.0.lock() = policy.into();
    }

    pub fn quota_of(&self, identity: &Identity) -> Quota {
        self.get().quotas.of(identity).clone()
    }
}
