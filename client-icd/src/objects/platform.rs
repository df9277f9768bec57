//! Platforms and devices: one platform for each driver of each server.

use std::sync::{Arc, OnceLock, Weak};

use opencl_sys::*;
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::prediction::{Digest, device_kind};
use telecl_proto::v1::{Answers, DeviceDescription, Dialect, Id, PlatformDescription};

use super::handle::{self, object};
use super::partition::Partition;
use super::{Handle, Object};
use crate::farm::{Home, Listed, report_lack};
use crate::lock::{Mutex, rank};
use crate::session::SessionGuard;
use crate::settings::{PlatformName, Settings};
use crate::transport::Target;
use crate::{capabilities, stats};

/// A server, and the session with it while a program needs one. Listing devices needs none.
struct Server {
    home: Home,
    session: Weak<SessionGuard>,
}

/// A platform lives as long as the process.
pub struct Platform {
    handle: Handle,
    server: Arc<Mutex<Server, rank::Request>>,
    pub info: Answers,
    /// How its driver finds headers, if the server says.
    pub dialect: Option<Dialect>,
    /// Where its server was when the program first asked.
    pub target: Target,
    default_device: Option<Id>,
    devices: OnceLock<Vec<Arc<Device>>>,
}
object!(Platform, CL_INVALID_PLATFORM, const KEEPS_SESSION: bool = false;);

pub struct Device {
    handle: Handle,
    pub platform: Arc<Platform>,
    /// One of its answers, which every launch needs.
    pub address_bits: u64,
    pub info: Answers,
    extensions: FxHashSet<String>,
    /// For a sub-device: its parent, and the partition that it is a part of.
    pub parent: Option<(Arc<Device>, Arc<Partition>)>,
}
object!(Device, CL_INVALID_DEVICE, const KEEPS_SESSION: bool = false;);

impl Platform {
    /// Makes the platforms of one server.
    pub fn all_of(listed: Listed, settings: &Settings) -> Vec<Arc<Self>> {
        let platforms = listed.inventory.platforms.clone();
        let home = Home::new(listed, settings.clone());
        let server = Arc::new(Server { home, session: Weak::new() }.into());
        platforms.into_iter().map(|description| Self::new(&server, description, settings)).collect()
    }

    fn new(
        server: &Arc<Mutex<Server, rank::Request>>,
        description: PlatformDescription,
        settings: &Settings,
    ) -> Arc<Self> {
        let drivers = description.info.unwrap_or_default();
        let mut info = capabilities::platform(drivers.clone());
        if let (PlatformName::Driver, Ok(name)) = (settings.platform_name, drivers.get(CL_PLATFORM_NAME)) {
            info.set(CL_PLATFORM_NAME, name);
        }
        let platform = Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            server: server.clone(),
            info,
            target: server.lock().home.front().target,
            dialect: description.dialect,
            default_device: description.default_device,
            devices: OnceLock::new(),
        });
        let devices = description.devices.into_iter().map(|device| Device::new(&platform, device, None));
        for device in platform.devices.get_or_init(|| devices.collect()) {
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
    }

    /// Its server, if that may refuse a device to a session.
    pub fn capping_server(&self) -> Option<Home> {
        Some(self.server.lock().home.clone()).filter(Home::is_capped)
    }

    /// The session with its server. After one has ended or is lost, new objects get a new one.
    pub fn session(&self) -> ClResult<Arc<SessionGuard>> {
        let Server { home, session: current } = &mut *self.server.lock();
        if let Some(session) = current.upgrade().filter(|session| !session.is_lost()) {
            return Ok(session);
        }
        let worker = home.open().map_err(|error| error.to_string());
        let opened = worker.and_then(|worker| SessionGuard::open(home.clone(), worker));
        let opened = opened.map_err(|error| {
            report_lack(home.settings().require, error);
            CL_DEVICE_NOT_AVAILABLE
        })?;
        let round_trips = home.front().round_trips_to_open();
        stats::add_to(stats::CONNECTING, |cost| cost.round_trips += round_trips);
        *current = Arc::downgrade(&opened);
        Ok(opened)
    }
}

impl Device {
    pub fn new(
        platform: &Arc<Platform>,
        description: DeviceDescription,
        parent: Option<(Arc<Self>, Arc<Partition>)>,
    ) -> Arc<Self> {
        let info = capabilities::device(description.info.unwrap_or_default());
        Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            platform: platform.clone(),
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
        let session = self.platform.session()?;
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
