//! Contexts.

use std::collections::BTreeMap;
use std::sync::Arc;

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::prediction::Hasher;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Answers, CreateImage, CreateQueue, Id, ImageFormat};
use telecl_proto::{ClResult, ensure};

use super::destructors::Destructors;
use super::handle::{WeakObject, object};
use super::{Device, Handle, Object};
use crate::lock::{Mutex, rank};
use crate::ordering::{EarlyWrites, RemoteQueue, Unfinished};
use crate::session::{Prediction, Session, SessionGuard};
use crate::shadow::{Class, Shadow};

pub struct Context {
    handle: Handle,
    pub session: Arc<Session>,
    /// There is at least one.
    pub devices: Vec<Arc<Device>>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<isize>,
    pub shadow: Shadow,
    /// Buffers by their fixed device addresses.
    pub(super) addressed: Mutex<BTreeMap<u64, WeakObject>>,
    /// Its lock is held while any command of the context is being posted.
    pub(super) early_writes: Mutex<EarlyWrites, rank::Submit>,
    /// The last command of each queue that was released before it had finished.
    pub(super) released_queues: Mutex<Unfinished, rank::Object>,
    /// A queue of the library's own, for the contents of new objects.
    internal_queue: Mutex<Option<Arc<RemoteQueue>>, rank::Request>,
    /// Each device's default device-side queue.
    pub(super) default_queues: Mutex<FxHashMap<Id, WeakObject>>,
    /// The formats that the driver has listed, by flags and image type.
    pub image_formats: Mutex<FxHashMap<(u64, u32), Vec<ImageFormat>>>,
    /// The driver's answers for images that it has made, by their description without an id.
    pub proven_images: Mutex<FxHashMap<CreateImage, Answers>>,
    /// The predicted builds for which launches may be waiting on the worker.
    pub awaited_builds: Mutex<Vec<Prediction>, rank::Object>,
    pub destructors: Destructors,
    // Fields drop in order, and this must outlast all that use the session.
    pub guard: Arc<SessionGuard>,
}
object!(Context, CL_INVALID_CONTEXT);

impl Context {
    pub fn new(guard: Arc<SessionGuard>, devices: Vec<Arc<Device>>, properties: Vec<isize>) -> Arc<Self> {
        Arc::new(Self {
            handle: Handle::new::<Self>(Id::mint()),
            session: Arc::clone(&guard),
            devices,
            properties,
            shadow: Shadow::default(),
            addressed: Mutex::default(),
            early_writes: Mutex::default(),
            released_queues: Mutex::default(),
            internal_queue: Mutex::default(),
            default_queues: Mutex::default(),
            image_formats: Mutex::default(),
            proven_images: Mutex::default(),
            awaited_builds: Mutex::default(),
            destructors: Destructors::default(),
            guard,
        })
    }

    pub fn check_device(&self, device: &Arc<Device>) -> ClResult {
        ensure(self.devices.iter().any(|own| Arc::ptr_eq(own, device)), CL_INVALID_DEVICE)
    }

    pub fn check_same(self: &Arc<Self>, other: &Arc<Self>) -> ClResult {
        ensure(Arc::ptr_eq(self, other), CL_INVALID_CONTEXT)
    }

    /// Starts the hash under which the answer to a command in this context is predicted.
    pub fn hasher(&self, command: &str) -> Option<Hasher> {
        let kinds = self.devices.iter().map(|device| device.kind()).collect::<Option<Vec<_>>>()?;
        Some(Hasher::new(command).with_all(kinds))
    }

    /// A device's index among its own. Unlike an id, that is the same on every server.
    pub fn place_of(&self, device: &Arc<Device>) -> Option<u32> {
        self.devices.iter().position(|own| Arc::ptr_eq(own, device)).map(|place| place as u32)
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

    /// Allocates SVM or USM.
    pub fn allocate(&self, class: Class, size: usize, alignment: usize) -> ClResult<usize> {
        if size > INLINE_BYTES && !class.kind.is_twinned() {
            self.session.start_lanes();
        }
        self.shadow.allocate(
            &self.session,
            self.handle.id,
            class,
            (size, alignment),
            self.largest(CL_DEVICE_MAX_MEM_ALLOC_SIZE) as usize,
        )
    }

    /// The library's own queue, on a device that has images if any has.
    pub(super) fn internal_queue(&self) -> ClResult<Arc<RemoteQueue>> {
        let mut made = self.internal_queue.lock();
        if let Some(queue) = &*made {
            return Ok(queue.clone());
        }
        let device = self
            .devices
            .iter()
            .find(|device| device.number(CL_DEVICE_IMAGE_SUPPORT) != 0)
            .unwrap_or(&self.devices[0]);
        let queue = RemoteQueue::new(self.session.clone(), 0);
        let command = CreateQueue {
            id: Some(queue.id),
            context: self.id(),
            device: device.id(),
            ..CreateQueue::default()
        };
        self.session.post(Body::CreateQueue(command))?;
        Ok(made.insert(queue).clone())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.session.listen(self.handle.id, None);
        self.session.release(self.handle.id);
        // A driver keeps a context until its queues have finished.
        let unfinished = self.released_queues.get_mut().completions();
        let remains = Arc::new((std::mem::take(&mut self.destructors), self.guard.clone()));
        unfinished.iter().for_each(|last| last.keep(remains.clone()));
    }
}
