//! The session's objects, by the ids that the client chose.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::content::ContentHash;
use telecl_proto::v1::{Enqueue, Id};

use super::describe;
use super::queue::HostQueue;
use crate::driver::{Accelerator, Context, Device, Memory, Platform, Sampler, Slab, Window};
use crate::worker::programs::Program;
use crate::worker::refusals;

/// The most objects that a session may hold at once.
const OBJECTS: usize = 1 << 22;

/// A kind of object, with the error for an id that names no such object.
pub trait Kind: Clone + Into<Object> {
    const INVALID: i32;
    fn within(object: &Object) -> Option<&Self>;
}

macro_rules! kinds {
    ($($variant:ident($type:ty) => $invalid:expr,)*) => {
        pub enum Object {
            $($variant($type),)*
            /// A creation that failed after the client had gone on. Each use reports the error.
            Failed(i32),
        }
        $(
            impl From<$type> for Object {
                fn from(object: $type) -> Self {
                    Self::$variant(object)
                }
            }
            impl Kind for $type {
                const INVALID: i32 = $invalid;
                fn within(object: &Object) -> Option<&Self> {
                    if let Object::$variant(object) = object { Some(object) } else { None }
                }
            }
        )*
    };
}

kinds! {
    Device(Arc<Device>) => CL_INVALID_DEVICE,
    Context(Arc<Context>) => CL_INVALID_CONTEXT,
    Queue(Rc<HostQueue>) => CL_INVALID_COMMAND_QUEUE,
    Memory(Arc<Memory>) => CL_INVALID_MEM_OBJECT,
    Sampler(Arc<Sampler>) => CL_INVALID_SAMPLER,
    Accelerator(Arc<Accelerator>) => CL_INVALID_ACCELERATOR_INTEL,
    Slab(Arc<Slab>) => CL_INVALID_VALUE,
    Window(Arc<Window>) => CL_INVALID_VALUE,
    Program(Rc<Program>) => CL_INVALID_PROGRAM,
    Recording(Rc<[Enqueue]>) => CL_INVALID_COMMAND_BUFFER_KHR,
    Recall(Rc<[RecalledChunk]>) => CL_INVALID_VALUE,
}

/// A chunk of a long command, with its data if the cache had that.
pub struct RecalledChunk {
    pub hash: ContentHash,
    pub data: Option<Bytes>,
}

#[derive(Default)]
pub struct Registry {
    objects: FxHashMap<Id, Object>,
    /// The slabs among the objects, by their addresses.
    slabs: BTreeMap<usize, Weak<Slab>>,
}

impl Registry {
    /// Starts with those devices whose ids are `allowed`.
    pub fn new(platforms: &[Platform], allowed: &[(u64, u64)]) -> Self {
        let descriptions = describe::platforms(platforms);
        let ids = descriptions.iter().flat_map(|platform| &platform.devices).filter_map(|device| device.id);
        let devices =
            platforms.iter().flat_map(|platform| &platform.devices).map(|device| device.clone().into());
        Self {
            objects: ids.zip(devices).filter(|(id, _)| allowed.contains(&(id.high, id.low))).collect(),
            ..Self::default()
        }
    }

    pub fn get<T: Kind>(&self, id: Option<Id>) -> ClResult<T> {
        self.peek(id).cloned()
    }

    pub fn peek<T: Kind>(&self, id: Option<Id>) -> ClResult<&T> {
        match id.and_then(|id| self.objects.get(&id)) {
            Some(Object::Failed(code)) => Err(*code),
            object => object.and_then(T::within).ok_or(T::INVALID),
        }
    }

    pub fn get_all<T: Kind>(&self, ids: &[Id]) -> ClResult<Vec<T>> {
        ids.iter().map(|&id| self.get(Some(id))).collect()
    }

    /// Whether the id names an object that was created.
    pub fn has(&self, id: Id) -> bool {
        self.objects.get(&id).is_some_and(|object| !matches!(object, Object::Failed(_)))
    }

    /// Whether a `Recall` waits for the command that it is for.
    pub fn has_recall(&self) -> bool {
        self.objects.values().any(|object| matches!(object, Object::Recall(_)))
    }

    /// The id, if a new object may take it.
    pub fn vacant(&self, id: Option<Id>) -> ClResult<Id> {
        refusals::within_limit(self.objects.len() + 1, OBJECTS, "objects")?;
        id.filter(|id| !self.objects.contains_key(id)).ok_or(CL_INVALID_VALUE)
    }

    pub fn insert(&mut self, id: Option<Id>, object: impl Into<Object>) -> ClResult {
        let (id, object) = (self.vacant(id)?, object.into());
        if let Object::Slab(slab) = &object {
            self.slabs.insert(slab.address, Arc::downgrade(slab));
        }
        self.objects.insert(id, object);
        Ok(())
    }

    pub fn remove(&mut self, id: Id) {
        if let Some(Object::Slab(slab)) = self.objects.remove(&id) {
            self.slabs.remove(&slab.address);
        }
    }

    /// The slab that holds this address.
    pub fn slab_at(&self, address: u64) -> ClResult<Arc<Slab>> {
        let nearest = self.slabs.range(..=address as usize).next_back().and_then(|(_, slab)| slab.upgrade());
        nearest.filter(|slab| slab.offsets(address as usize, 0).is_ok()).ok_or(CL_INVALID_VALUE)
    }

    /// All slabs, in the order of their addresses.
    pub fn slabs(&self) -> impl Iterator<Item = Arc<Slab>> {
        self.slabs.values().filter_map(Weak::upgrade)
    }
}
