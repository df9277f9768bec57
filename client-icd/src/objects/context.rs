//! Contexts.

use std::collections::BTreeMap;
use std::sync::Arc;

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::{Answers, CreateImage, Id, ImageFormat};
use telecl_proto::{ClResult, ensure};

use super::destructors::Destructors;
use super::handle::{WeakObject, object};
use super::{Device, Handle, Site};
use crate::host::HostRegion;
use crate::lock::{Mutex, rank};
use crate::merge::Planner;
use crate::ordering::{EarlyWrites, Unfinished};
use crate::session::{Completion, Session, SessionGuard};
use crate::shadow::{Class, Request, Shadow};

pub struct Context {
    handle: Handle,
    /// There is at least one.
    pub devices: Vec<Arc<Device>>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<isize>,
    pub shadow: Arc<Shadow>,
    /// Only a *merged* context has one, which is one with devices on several servers.
    pub planner: Option<Planner>,
    /// Buffers by their fixed device addresses.
    pub(super) addressed: Mutex<BTreeMap<u64, WeakObject>>,
    /// Its lock is held while any command of the context is being posted.
    pub(super) early_writes: Mutex<EarlyWrites, rank::Submit>,
    /// The last command of each queue that was released before it had finished.
    pub(super) released_queues: Mutex<Unfinished, rank::Object>,
    /// Each device's default device-side queue, by the device's handle.
    pub(super) default_queues: Mutex<FxHashMap<usize, WeakObject>>,
    /// The formats that the driver has listed, by flags and image type.
    pub image_formats: Mutex<FxHashMap<(u64, u32), Vec<ImageFormat>>>,
    /// The driver's answers for images that it has made, by their description without an id.
    pub proven_images: Mutex<FxHashMap<CreateImage, Answers>>,
    pub destructors: Destructors,
    // Fields drop in order, and these must outlast all that use the sessions.
    pub sites: Vec<Arc<Site>>,
}

object!(Context, CL_INVALID_CONTEXT);

impl Context {
    /// `servers` has each server's session, with those of the `devices` that are there.
    pub fn new(
        servers: Vec<(Arc<SessionGuard>, Vec<Arc<Device>>)>,
        devices: Vec<Arc<Device>>,
        properties: Vec<isize>,
    ) -> Arc<Self> {
        let id = Id::mint();
        let sites: Vec<_> =
            (0..).zip(servers).map(|(number, (guard, own))| Site::new(number, id, guard, own)).collect();
        let sessions: Vec<_> = sites.iter().map(|site| site.session.clone()).collect();
        let shadow = Arc::new(Shadow::new(id, sessions.clone()));
        Arc::new(Self {
            handle: Handle::new::<Self>(id),
            devices,
            properties,
            planner: (sites.len() > 1).then(|| Planner::new(id, sessions, shadow.clone())),
            shadow,
            addressed: Mutex::default(),
            early_writes: Mutex::default(),
            released_queues: Mutex::default(),
            default_queues: Mutex::default(),
            image_formats: Mutex::default(),
            proven_images: Mutex::default(),
            destructors: Destructors::default(),
            sites,
        })
    }

    pub fn check_device(&self, device: &Arc<Device>) -> ClResult {
        ensure(self.devices.iter().any(|own| Arc::ptr_eq(own, device)), CL_INVALID_DEVICE)
    }

    pub fn check_same(self: &Arc<Self>, other: &Arc<Self>) -> ClResult {
        ensure(Arc::ptr_eq(self, other), CL_INVALID_CONTEXT)
    }

    pub fn is_merged(&self) -> bool {
        self.planner.is_some()
    }

    /// Its only session, unless it is merged.
    pub fn sole_session(&self) -> Option<&Arc<Session>> {
        (!self.is_merged()).then(|| &self.sites[0].session)
    }

    /// The site of one of its devices.
    pub fn site_of(&self, device: &Device) -> &Arc<Site> {
        self.sites.iter().find(|site| site.hosts(device)).unwrap_or(&self.sites[0])
    }

    /// The sites whose servers have not been lost, or else the first, whose calls then report its loss.
    pub fn live_sites(&self) -> Vec<&Arc<Site>> {
        let live: Vec<_> =
            self.sites.iter().filter(|site| !self.is_merged() || !site.session.is_lost()).collect();
        if live.is_empty() { vec![&self.sites[0]] } else { live }
    }

    /// A site that can answer for all.
    pub fn any_site(&self) -> &Arc<Site> {
        self.live_sites()[0]
    }

    /// Whether each command waits for its server's verdict.
    pub fn is_synchronous(&self) -> bool {
        self.sites[0].session.is_synchronous
    }

    /// Whether it shares memory with its only worker.
    pub fn is_local(&self) -> bool {
        self.sole_session().is_some_and(|session| session.is_local())
    }

    /// Whether an unfinished read from a server other than this session's may still store bytes in this memory.
    pub fn may_others_fill(&self, own: &Arc<Session>, region: &HostRegion) -> bool {
        self.sites.iter().any(|site| !Arc::ptr_eq(&site.session, own) && site.session.may_fill(region))
    }

    /// The largest of its devices' answers to a numeric query.
    pub fn largest(&self, name: u32) -> u64 {
        self.devices.iter().map(|device| device.number(name)).max().unwrap_or(0)
    }

    pub fn has_svm(&self) -> bool {
        self.largest(CL_DEVICE_SVM_CAPABILITIES) != 0
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.devices.iter().any(|device| device.has_extension(name))
    }

    /// Allocates SVM or USM. `is_read_only` says that no kernel writes it.
    pub fn allocate(
        &self,
        class: Class,
        size: usize,
        alignment: usize,
        is_read_only: bool,
    ) -> ClResult<usize> {
        if size > INLINE_BYTES && !class.kind.is_twinned() {
            self.sole_session().inspect(|session| session.start_lanes());
        }
        let most = self.largest(CL_DEVICE_MAX_MEM_ALLOC_SIZE) as usize;
        let address = self.shadow.allocate(class, Request { size, alignment, most, is_read_only })?;
        if let Some(planner) = &self.planner {
            self.shadow.find(address).inspect(|allocation| planner.svm.discard(allocation.padded()));
        }
        Ok(address)
    }

    pub fn make_user_event(&self) -> ClResult<Arc<Completion>> {
        match &self.planner {
            Some(planner) => Ok(planner.make_user_event()),
            None => Completion::of_user(&self.sites[0].session),
        }
    }

    pub fn set_user_event(&self, event: &Completion, status: i32) -> ClResult {
        let Some(planner) = &self.planner else {
            // The commands that this event releases must see what the host has written until now.
            return self.shadow.publish_for_gated().and_then(|()| event.set_by_user(status));
        };
        let _no_commands = self.early_writes.lock();
        planner.set_user_event(event, status)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for site in &self.sites {
            site.session.listen(self.handle.id, None);
            site.session.release(self.handle.id);
        }
        // A driver keeps a context until its queues have finished.
        let unfinished = self.released_queues.get_mut().completions();
        let guards: Vec<_> = self.sites.iter().map(|site| site.guard.clone()).collect();
        let remains = Arc::new((std::mem::take(&mut self.destructors), guards));
        unfinished.iter().for_each(|last| last.keep(remains.clone()));
    }
}
