//! Platforms and devices. Each driver of each server is a platform, unless `merge` joins the like ones.

use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::prediction::{Digest, device_kind};
use telecl_proto::v1::{Answers, DeviceDescription, Dialect, Id, PlatformDescription};

use super::handle::{self, object};
use super::partition::Partition;
use super::server::Server;
use super::{Handle, Object};
use crate::capabilities::{self, Terms};
use crate::farm::Listed;
use crate::session::SessionGuard;
use crate::settings::{PlatformName, Settings};

/// Drivers that give the same answers to these are alike.
const LIKENESS: [u32; 3] = [CL_PLATFORM_NAME, CL_PLATFORM_VENDOR, CL_PLATFORM_VERSION];

/// One driver of one server.
struct Driver {
    server: Arc<Server>,
    description: PlatformDescription,
    is_old: bool,
}

impl Driver {
    fn can_join(&self, other: &Self) -> bool {
        let answers =
            |driver: &Self| driver.description.info.as_ref().map(|info| LIKENESS.map(|name| info.get(name)));
        !Arc::ptr_eq(&self.server, &other.server) && answers(self) == answers(other)
    }
}

/// A platform lives as long as the process.
pub struct Platform {
    handle: Handle,
    pub info: Answers,
    /// How its driver finds headers, if a server says.
    pub dialect: Option<Dialect>,
    terms: Terms,
    /// One of its first server's devices.
    default_device: Option<Id>,
    devices: OnceLock<Vec<Arc<Device>>>,
}

object!(Platform, CL_INVALID_PLATFORM, const KEEPS_SESSION: bool = false;);

pub struct Device {
    handle: Handle,
    pub platform: Arc<Platform>,
    /// Its id tells it apart only from this server's other devices.
    pub server: Arc<Server>,
    /// One of its answers, which every launch needs.
    pub address_bits: u64,
    pub info: Answers,
    extensions: FxHashSet<String>,
    /// For a sub-device: its parent, and the partition that it is a part of.
    pub parent: Option<(Arc<Device>, Arc<Partition>)>,
}
object!(Device, CL_INVALID_DEVICE, const KEEPS_SESSION: bool = false;);

impl Platform {
    /// Makes the platforms of these servers. Platforms and devices keep the servers' order.
    pub fn all_of(servers: Vec<Listed>, settings: &Settings) -> Vec<Arc<Self>> {
        let mut platforms = Vec::<Vec<Driver>>::new();
        for listed in servers {
            let (descriptions, is_old) =
                (listed.inventory.platforms.clone(), listed.inventory.release == "0.1.0");
            let server = Server::new(listed, settings);
            for description in descriptions {
                let driver = Driver { server: server.clone(), description, is_old };
                let takes_it = |drivers: &&mut Vec<Driver>| {
                    settings.merge && drivers.iter().all(|it| it.can_join(&driver))
                };
                match platforms.iter_mut().find(takes_it) {
                    Some(drivers) => drivers.push(driver),
                    None => platforms.push(vec![driver]),
                }
            }
        }
        platforms.into_iter().map(|drivers| Self::new(drivers, settings)).collect()
    }

    fn new(drivers: Vec<Driver>, settings: &Settings) -> Arc<Self> {
        let terms = Terms {
            is_merged: drivers.len() > 1,
            has_old_server: drivers.iter().any(|driver| driver.is_old),
            emulated: settings.emulate.clone(),
        };
        let first = &drivers[0].description;
        let own = first.info.clone().unwrap_or_default();
        let mut info = capabilities::platform(own.clone(), &terms);
        if let (PlatformName::Driver, Ok(name)) = (settings.platform_name, own.get(CL_PLATFORM_NAME)) {
            info.set(CL_PLATFORM_NAME, name);
        }
        let platform = Arc::new(Self {
            handle: Handle::new::<Self>(first.id.unwrap_or_default()),
            info,
            dialect: drivers.iter().find_map(|driver| driver.description.dialect.clone()),
            terms,
            default_device: first.default_device,
            devices: OnceLock::new(),
        });
        let mut devices = Vec::new();
        for Driver { server, description, .. } in drivers {
            devices.extend(
                description.devices.into_iter().map(|device| Device::new(&platform, &server, device, None)),
            );
        }
        for device in platform.devices.get_or_init(|| devices) {
            handle::publish(device.clone());
        }
        handle::publish(platform.clone());
        platform
    }

    pub fn devices(&self) -> &[Arc<Device>] {
        self.devices.get().map_or(&[], Vec::as_slice)
    }

    pub fn is_default(&self, device: &Device) -> bool {
        device.id() == self.default_device
            && self.devices().first().is_some_and(|first| Arc::ptr_eq(&first.server, &device.server))
    }
}

impl Device {
    pub fn new(
        platform: &Arc<Platform>,
        server: &Arc<Server>,
        description: DeviceDescription,
        parent: Option<(Arc<Self>, Arc<Partition>)>,
    ) -> Arc<Self> {
        let info = capabilities::device(description.info.unwrap_or_default(), &platform.terms);
        Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            platform: platform.clone(),
            server: server.clone(),
            extensions: info.text(CL_DEVICE_EXTENSIONS).split_whitespace().map(String::from).collect(),
            address_bits: info.number(CL_DEVICE_ADDRESS_BITS),
            info,
            parent,
        })
    }

    /// Makes sure that a session has it, if it is a sub-device.
    pub fn make_in(&self, session: &Arc<SessionGuard>) -> ClResult {
        let Some((parent, partition)) = &self.parent else { return Ok(()) };
        parent.make_in(session).and_then(|()| partition.make_in(session))
    }

    /// The session with its server, which has it.
    pub fn session(&self) -> ClResult<Arc<SessionGuard>> {
        let session = self.server.session()?;
        self.make_in(&session).map(|()| session)
    }

    pub fn number(&self, name: u32) -> u64 {
        self.info.number(name)
    }

    /// What it is known by in a prediction. Nothing is predicted for a sub-device, since a driver may build under the
    /// name of any of its relatives.
    pub fn kind(&self) -> Option<Digest> {
        self.parent.is_none().then(|| device_kind(Some(&self.platform.info), Some(&self.info)))
    }

    /// Only the device's own list counts. PoCL 7.1 lists the queue hints for its platform, and then refuses them.
    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.contains(name)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some((_, partition)) = &self.parent {
            partition.release(self.handle.id);
        }
    }
}
