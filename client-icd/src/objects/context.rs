//! Contexts.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Answers, CreateImage, CreateQueue, Id, ImageFormat};
use telecl_proto::{ClResult, ensure};

use super::early::EarlyWrites;
use super::handle::object;
use super::stream::Stream;
use super::usage::Unfinished;
use super::{Destructors, Device, Handle, Job, Memory, Object, Queue};
use crate::lock::{Mutex, rank};
use crate::session::{Session, SessionGuard};
use crate::shadow::{Class, Shadow};

pub struct Context {
    handle: Handle,
    pub session: Arc<Session>,
    /// Never empty.
    pub devices: Vec<Arc<Device>>,
    /// As the program gave them, with the closing 0.
    pub properties: Vec<isize>,
    pub shadow: Shadow,
    /// Buffers by their fixed device addresses.
    pub addressed: Mutex<BTreeMap<u64, Weak<Memory>>>,
    /// Held while a command is being posted.
    pub(super) early_writes: Mutex<EarlyWrites, rank::Submit>,
    /// The last command of each queue that was released before it had finished.
    pub(super) released_queues: Mutex<Unfinished, rank::Object>,
    /// A queue of the library's own, for the contents of new objects.
    loader: Mutex<Option<Arc<Stream>>, rank::Request>,
    /// Each device's default device-side queue.
    pub default_queues: Mutex<FxHashMap<Id, Weak<Queue>>>,
    /// By flags and image type.
    pub image_formats: Mutex<FxHashMap<(u64, u32), Vec<ImageFormat>>>,
    /// The driver's answers for images that it has made, by their description without an id.
    pub proven_images: Mutex<FxHashMap<CreateImage, Answers>>,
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
            loader: Mutex::default(),
            default_queues: Mutex::default(),
            image_formats: Mutex::default(),
            proven_images: Mutex::default(),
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

    /// The largest of its devices' answers to a numeric query.
    pub fn most(&self, name: u32) -> u64 {
        self.devices.iter().map(|device| device.number(name)).max().unwrap_or(0)
    }

    pub fn has_svm(&self) -> bool {
        self.most(CL_DEVICE_SVM_CAPABILITIES) != 0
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
            self.most(CL_DEVICE_MAX_MEM_ALLOC_SIZE) as usize,
        )
    }

    /// The buffer that holds this device address.
    pub fn buffer_at(&self, address: u64) -> Option<Arc<Memory>> {
        let (start, buffer) =
            self.addressed.lock().range(..=address).next_back().map(|(&at, it)| (at, it.clone()))?;
        buffer.upgrade().filter(|buffer| address - start < buffer.size as u64)
    }

    /// Gives a new object its first contents.
    pub fn load(&self, job: Job) -> ClResult {
        self.loader()?.submit(self, job.blocking(true)).map(drop)
    }

    /// The library's own queue, on a device that has images if any has.
    fn loader(&self) -> ClResult<Arc<Stream>> {
        let mut loader = self.loader.lock();
        if let Some(stream) = &*loader {
            return Ok(stream.clone());
        }
        let device = self
            .devices
            .iter()
            .find(|device| device.number(CL_DEVICE_IMAGE_SUPPORT) != 0)
            .unwrap_or(&self.devices[0]);
        let stream = Stream::new(self.session.clone(), 0);
        let command = CreateQueue {
            id: Some(stream.id),
            context: self.id(),
            device: device.id(),
            ..CreateQueue::default()
        };
        self.session.post(Body::CreateQueue(command))?;
        Ok(loader.insert(stream).clone())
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
