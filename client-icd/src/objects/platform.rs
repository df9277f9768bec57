//! Platforms and devices: one platform for each driver of each server.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use telecl_proto::ClResult;
use telecl_proto::route::INSIDE_SERVER;
use telecl_proto::v1::{Answers, DeviceDescription, Id, PlatformDescription};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::handle::{self, object};
use super::{Handle, Object};
use crate::farm::{self, Listed};
use crate::session::{self, Session};
use crate::settings::Settings;
use crate::transport::Front;
use crate::{capabilities, guest, host, stats, trace};

/// A server, and the session with it once a program needs one. Listing devices does not.
struct Host {
    server: Front,
    /// Whether it limits the sessions on a device.
    is_capped: bool,
    is_synchronous: bool,
    session: Mutex<Option<Arc<Session>>>,
}

/// Lives as long as the process.
pub struct Platform {
    handle: Handle,
    host: Arc<Host>,
    pub info: Answers,
    default_device: Option<Id>,
    devices: OnceLock<Vec<Arc<Device>>>,
    /// Lists of devices for which the driver has already made a context.
    pub proven_contexts: Mutex<FxHashSet<Vec<Id>>>,
}
object!(Platform, CL_INVALID_PLATFORM);

pub struct Device {
    handle: Handle,
    pub platform: Arc<Platform>,
    pub info: Answers,
    extensions: FxHashSet<String>,
    /// For a sub-device: its parent, and the session in which it exists.
    pub parent: Option<(Arc<Device>, Arc<Session>)>,
}
object!(Device, CL_INVALID_DEVICE);

/// The platforms of all servers that answered when a program first asked.
pub fn platforms() -> &'static [Arc<Platform>] {
    static PLATFORMS: OnceLock<Vec<Arc<Platform>>> = OnceLock::new();
    PLATFORMS.get_or_init(|| match std::env::var_os(INSIDE_SERVER).is_none().then(|| Settings::load(None)) {
        Some(Ok(settings)) => discover(&settings),
        Some(Err(error)) => {
            guest::warn(error);
            Vec::new()
        }
        None => Vec::new(),
    })
}

fn discover(settings: &Settings) -> Vec<Arc<Platform>> {
    start_reports(settings);
    if settings.servers.is_empty() {
        Settings::misspelt_variables().into_iter().for_each(guest::warn);
    }
    host::SCANS.store(settings.scan, Ordering::Relaxed);
    let mut platforms = Vec::new();
    for Listed { front: server, inventory } in farm::choose(settings) {
        let round_trips = server.url.round_trips_to_call() + usize::from(server.lease.is_some());
        stats::add_to(stats::CONNECTING, |cost| cost.round_trips += round_trips);
        let is_capped = inventory.loads.iter().any(|load| load.max_sessions.is_some());
        let host =
            Arc::new(Host { server, is_capped, is_synchronous: settings.sync, session: Mutex::default() });
        platforms
            .extend(inventory.platforms.into_iter().map(|description| Platform::new(&host, description)));
    }
    platforms
}

fn start_reports(settings: &Settings) {
    match settings.log.as_deref().filter(|filter| !filter.is_empty()).map(str::parse::<Targets>) {
        Some(Ok(filter)) => {
            let lines =
                tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
            // The library's copy of `tracing` is its own, so no other subscriber can be in the way.
            let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
        }
        Some(Err(error)) => guest::warn(format_args!("TELECL_LOG: {error}")),
        None => {}
    }
    if settings.stats {
        stats::enable();
    }
    if let Some(path) = &settings.trace
        && let Err(error) = trace::start(path)
    {
        guest::warn(format_args!("TELECL_TRACE: cannot write {path}: {error}"));
    }
    guest::at_exit(|| {
        session::say_goodbye();
        farm::release_leases();
        if let Err(error) = trace::finish() {
            guest::warn(format_args!("TELECL_TRACE: {error}"));
        }
        guest::write_all(rustix::stdio::stderr(), stats::report().unwrap_or_default().as_bytes());
    });
}

impl Platform {
    fn new(host: &Arc<Host>, description: PlatformDescription) -> Arc<Self> {
        let platform = Arc::new(Self {
            handle: Handle::new::<Self>(description.id.unwrap_or_default()),
            host: host.clone(),
            info: capabilities::platform(description.info.unwrap_or_default()),
            default_device: description.default_device,
            devices: OnceLock::new(),
            proven_contexts: Mutex::default(),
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

    /// The session with its server. After one is lost, new objects get a new one.
    pub fn session(&self) -> ClResult<Arc<Session>> {
        let mut current = self.host.session.lock();
        if let Some(session) = current.as_ref().filter(|session| !session.is_lost()) {
            return Ok(session.clone());
        }
        let opened = Session::open(&self.host.server, self.host.is_synchronous).map_err(|error| {
            guest::warn(error);
            CL_DEVICE_NOT_AVAILABLE
        })?;
        // One call to the front, and one to the worker.
        stats::add_to(stats::CONNECTING, |cost| {
            cost.round_trips += 2 * self.host.server.url.round_trips_to_call()
        });
        Ok(current.insert(opened).clone())
    }
}

impl Device {
    pub fn new(
        platform: &Arc<Platform>,
        description: DeviceDescription,
        parent: Option<(Arc<Self>, Arc<Session>)>,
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
