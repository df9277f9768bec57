//! Platforms and devices: one platform for each driver of each server.

use std::sync::{Arc, OnceLock, Weak};

use opencl_sys::*;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::v1::{Answers, DeviceDescription, Id, Inventory, PlatformDescription};

use super::handle::{self, object};
use super::{Handle, Object};
use crate::session::SessionGuard;
use crate::settings::{PlatformName, Settings};
use crate::transport::Front;
use crate::{capabilities, guest, stats};

/// A server, and the session with it while a program needs one. Listing devices does not.
struct Host {
    server: Front,
    /// Whether it limits the sessions on a device.
    is_capped: bool,
    is_synchronous: bool,
    session: Mutex<Weak<SessionGuard>>,
}

/// Lives as long as the process.
pub struct Platform {
    handle: Handle,
    host: Arc<Host>,
    pub info: Answers,
    default_device: Option<Id>,
    devices: OnceLock<Vec<Arc<Device>>>,
}
object!(Platform, CL_INVALID_PLATFORM);

pub struct Device {
    handle: Handle,
    pub platform: Arc<Platform>,
    pub info: Answers,
    extensions: FxHashSet<String>,
    /// For a sub-device: its parent, and the session in which it exists.
    pub parent: Option<(Arc<Device>, Arc<SessionGuard>)>,
}
object!(Device, CL_INVALID_DEVICE);

impl Platform {
    /// Those of one server.
    pub fn all_of(server: Front, inventory: Inventory, settings: &Settings) -> Vec<Arc<Self>> {
        let is_capped = inventory.loads.iter().any(|load| load.max_sessions.is_some());
        let host =
            Arc::new(Host { server, is_capped, is_synchronous: settings.sync, session: Mutex::default() });
        inventory.platforms.into_iter().map(|description| Self::new(&host, description, settings)).collect()
    }

    fn new(host: &Arc<Host>, description: PlatformDescription, settings: &Settings) -> Arc<Self> {
        let drivers = description.info.unwrap_or_default();
        let mut info = capabilities::platform(drivers.clone());
        if let (PlatformName::Driver, Ok(name)) = (settings.platform_name, drivers.get(CL_PLATFORM_NAME)) {
            info.set(CL_PLATFORM_NAME, name);
        }
        let platform = Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            host: host.clone(),
            info,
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

    /// The server's name, if it may refuse a device to a session.
    pub fn capping_server(&self) -> Option<&Front> {
        self.host.is_capped.then_some(&self.host.server)
    }

    /// The session with its server. After one has ended or is lost, new objects get a new one.
    pub fn session(&self) -> ClResult<Arc<SessionGuard>> {
        let mut current = self.host.session.lock();
        if let Some(session) = current.upgrade().filter(|session| !session.is_lost()) {
            return Ok(session);
        }
        let Host { server, is_synchronous, .. } = &*self.host;
        let worker = server.open().map_err(|error| error.to_string());
        let opened =
            worker.and_then(|worker| SessionGuard::open(server.to_string(), worker, *is_synchronous));
        let opened = opened.map_err(|error| {
            guest::warn(error);
            CL_DEVICE_NOT_AVAILABLE
        })?;
        // One call to the front, and one to the worker.
        stats::add_to(stats::CONNECTING, |cost| {
            cost.round_trips += 2 * self.host.server.url.round_trips_to_call()
        });
        *current = Arc::downgrade(&opened);
        Ok(opened)
    }
}

impl Device {
    pub fn new(
        platform: &Arc<Platform>,
        description: DeviceDescription,
        parent: Option<(Arc<Self>, Arc<SessionGuard>)>,
    ) -> Arc<Self> {
        let info = capabilities::device(description.info.unwrap_or_default());
        Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            platform: platform.clone(),
            extensions: info.text(CL_DEVICE_EXTENSIONS).split_whitespace().map(String::from).collect(),
            info,
            parent,
        })
    }

    pub fn number(&self, name: u32) -> u64 {
        self.info.number(name)
    }

    /// The platform's list does not count: PoCL 7.1 has the queue hints there, and refuses them.
    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.contains(name)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if let Some((_, session)) = &self.parent {
            session.release(self.handle.id);
        }
    }
}
