//! Command queues.

use std::sync::{Arc, OnceLock};

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::v1::CreateQueue;
use telecl_proto::v1::command::Body;

use super::handle::object;
use super::holders::Version;
use super::memory::Memory;
use super::site::SiteQueue;
use super::submit;
use super::{Context, Device, Handle, Object, Site, Submission};
use crate::ordering::{TakenTurn, Tracker};
use crate::session::Completion;

pub struct Queue {
    handle: Handle,
    on_site: SiteQueue,
    pub site: Arc<Site>,
    pub context: Arc<Context>,
    pub device: Arc<Device>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<u64>,
    /// The driver's answer for a device-side queue.
    pub size: OnceLock<u32>,
}
object!(Queue, CL_INVALID_COMMAND_QUEUE);

impl Queue {
    pub fn new(context: &Arc<Context>, device: Arc<Device>, flags: u64, properties: Vec<u64>) -> Arc<Self> {
        let site = context.site_of(&device).clone();
        if device.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU == 0 {
            site.session.note_gpu();
        }
        let on_site = site.new_queue(&device, flags);
        Arc::new(Self {
            handle: Handle::new::<Self>(on_site.remote.id),
            on_site,
            site,
            context: context.clone(),
            device,
            properties,
            size: Default::default(),
        })
    }

    /// `CL_QUEUE_PROPERTIES`.
    pub fn flags(&self) -> u64 {
        self.on_site.remote.flags()
    }

    pub fn server_flags(&self) -> u64 {
        self.on_site.remote.server_flags()
    }

    /// Puts a queue with other flags in its place on the server, once its commands have finished.
    pub fn change_flags(&self, flags: u64) -> ClResult {
        self.finish()?;
        let _no_commands = self.context.early_writes.lock();
        self.on_site.remote.set_flags(flags);
        self.site.session.release(self.on_site.remote.id);
        let command = CreateQueue {
            id: self.id(),
            context: self.context.id(),
            device: self.device.id(),
            flags: self.server_flags(),
            properties: Vec::new(),
        };
        self.site.session.post(Body::CreateQueue(command))
    }

    /// A device's default device-side queue.
    pub fn default_of(context: &Context, device: &Device) -> Option<Arc<Self>> {
        let queue = context.default_queues.lock().get(&device.address())?.upgrade();
        queue?.downcast().ok()
    }

    pub fn make_default(self: &Arc<Self>) {
        self.context.default_queues.lock().insert(self.device.address(), Arc::downgrade(self) as _);
    }

    pub fn is_on_device(&self) -> bool {
        self.flags() & CL_QUEUE_ON_DEVICE != 0
    }

    /// Keeps other threads' commands out, for a call that enqueues several.
    pub fn take_turn(&self) -> TakenTurn<'_> {
        self.on_site.remote.turn.take()
    }

    pub fn submit(&self, command: Submission) -> ClResult<Option<Arc<Completion>>> {
        submit::submit(&self.on_site, &self.context, command)
    }

    /// See [`submit::submit_plain`].
    pub fn submit_plain(&self, packed: &[u8], memory: &[Arc<Memory>]) -> ClResult<bool> {
        submit::submit_plain(&self.on_site, &self.context, packed, memory)
    }

    /// Whether a command that waits for nothing would start at once.
    pub fn is_idle(&self) -> bool {
        let must_follow_write = self.context.early_writes.lock().has_any_to_addressable_memory();
        !must_follow_write && self.on_site.remote.state.lock().is_idle()
    }

    /// For a map that is about to be enqueued here. It is `None` if a command that uses the buffer could run after it.
    pub fn begin_fetch(&self, buffer: &Memory) -> Option<Version> {
        let (_no_commands, storage) = (self.context.early_writes.lock(), buffer.storage());
        storage.usage.precedes(self.on_site.remote.in_order_id()).then(|| storage.holders.begin_fetch())?
    }

    pub fn is_gated(&self) -> bool {
        self.on_site.remote.is_gated()
    }

    pub fn finish(&self) -> ClResult {
        submit::wait_for_all(&self.on_site, &self.context)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if let Some(last) = self.on_site.remote.retire() {
            self.context.released_queues.lock().add(None, &Tracker::Own(last));
        }
    }
}
