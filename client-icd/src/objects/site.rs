//! The part of a context that is on one server. Only a merged context has more than one.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::prediction::Hasher;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateQueue, Id};

use super::handle::Object;
use super::platform::Device;
use crate::lock::{Mutex, rank};
use crate::merge::Member;
use crate::ordering::RemoteQueue;
use crate::session::{Prediction, Session, SessionGuard};
use crate::{guest, stats};

pub struct Site {
    /// Its place among the context's sites.
    pub number: usize,
    /// The context has the same id on each server, and so has each of its objects.
    pub context: Id,
    pub session: Arc<Session>,
    /// There is at least one.
    pub devices: Vec<Arc<Device>>,
    /// A queue of the library's own, for the contents of new objects.
    internal_queue: Mutex<Option<SiteQueue>, rank::Request>,
    /// The predicted builds for which launches may be waiting on the worker.
    pub awaited_builds: Mutex<Vec<Prediction>, rank::Object>,
    // Fields drop in order, and this must outlast all that use the session.
    pub guard: Arc<SessionGuard>,
}

/// A queue on a server, and its device.
#[derive(Clone)]
pub(super) struct SiteQueue {
    pub remote: Arc<RemoteQueue>,
    pub member: Member,
}

/// Does something on several servers at once.
pub fn on_each<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let call = stats::current();
    guest::in_parallel(items, |item| stats::charging(call, || work(item)))
}

impl Site {
    pub(super) fn new(
        number: usize,
        context: Id,
        guard: Arc<SessionGuard>,
        devices: Vec<Arc<Device>>,
    ) -> Arc<Self> {
        let (session, internal_queue, awaited_builds) =
            (Arc::<Session>::clone(&guard), Mutex::default(), Mutex::default());
        Arc::new(Self { number, context, session, devices, internal_queue, awaited_builds, guard })
    }

    /// Whether this is the device's server.
    pub fn hosts(&self, device: &Device) -> bool {
        Arc::ptr_eq(&self.devices[0].server, &device.server)
    }

    /// Starts the hash under which the answer to a command here is predicted.
    pub fn hasher(&self, command: &str) -> Option<Hasher> {
        let kinds = self.devices.iter().map(|device| device.kind()).collect::<Option<Vec<_>>>()?;
        Some(Hasher::new(command).with_all(kinds))
    }

    /// A device's index among its own. Unlike an id, that is the same on every server that the session may be on.
    pub fn place_of(&self, device: &Arc<Device>) -> Option<u32> {
        self.devices.iter().position(|own| Arc::ptr_eq(own, device)).map(|place| place as u32)
    }

    /// It has yet to be made on the server.
    pub(super) fn new_queue(&self, device: &Device, flags: u64) -> SiteQueue {
        let member = Member { site: self.number, device: device.handle().id };
        SiteQueue { remote: RemoteQueue::new(self.session.clone(), flags), member }
    }

    /// The library's own queue, on a device that has images if any has.
    pub(super) fn internal_queue(&self) -> ClResult<SiteQueue> {
        let mut made = self.internal_queue.lock();
        if let Some(queue) = &*made {
            return Ok(queue.clone());
        }
        let device = self
            .devices
            .iter()
            .find(|device| device.number(CL_DEVICE_IMAGE_SUPPORT) != 0)
            .unwrap_or(&self.devices[0]);
        let queue = self.new_queue(device, 0);
        let command = CreateQueue {
            id: Some(queue.remote.id),
            context: Some(self.context),
            device: device.id(),
            ..CreateQueue::default()
        };
        self.session.post(Body::CreateQueue(command))?;
        Ok(made.insert(queue).clone())
    }
}
