//! Handles, and the table from them to objects.
//!
//! A program's handle is looked up and never dereferenced, so one of another vendor cannot crash the library. The
//! loader does dereference it, so a handle's memory is never freed, and is reused only long after.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::v1::Id;

use crate::lock::Mutex;

/// How many other handles must be freed before one is reused.
const QUARANTINE: usize = 1 << 16;

/// The address of the dispatch table, set before the first object is made.
pub static DISPATCH: OnceLock<usize> = OnceLock::new();

static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(Mutex::default);

/// How many objects that keep a session the program has references to.
static HELD: AtomicUsize = AtomicUsize::new(0);

/// An object of any kind. A context lists some of its objects so, since they depend on it and not the other way round.
pub type WeakObject = Weak<dyn Any + Send + Sync>;

pub trait Object: Any + Send + Sync {
    /// The error for a handle that is not one of these. It also serves as the kind's number.
    const INVALID: i32;
    /// Whether a session stays open for as long as it lives.
    const KEEPS_SESSION: bool = true;

    fn handle(&self) -> &Handle;

    /// Runs within the call in which the program gives up its last reference. The object may live on.
    fn on_last_release(&self) {}

    fn id(&self) -> Option<Id> {
        Some(self.handle().id)
    }

    fn address(&self) -> usize {
        self.handle().address
    }
}

/// Implements [`Object`] for a struct with a `handle` field.
macro_rules! object {
    ($type:ty, $invalid:expr $(, $method:item)?) => {
        impl $crate::objects::Object for $type {
            const INVALID: i32 = $invalid;

            fn handle(&self) -> &$crate::objects::Handle {
                &self.handle
            }

            $($method)?
        }
    };
}
pub(super) use object;

/// What a handle points to. The loader reads the first field; the others are for a debugger.
#[repr(C)]
struct Header {
    dispatch: usize,
    kind: i32,
    id: [u64; 2],
}

#[derive(Default)]
struct Table {
    entries: FxHashMap<usize, Entry>,
    freed: VecDeque<Box<Header>>,
}

struct Entry {
    /// An object that others still use can be reached through them, and retained again.
    object: WeakObject,
    /// Keeps the object alive while the program has references.
    held: Option<Arc<dyn Any + Send + Sync>>,
    references: u32,
}

pub struct Handle {
    pub id: Id,
    address: usize,
    header: Option<Box<Header>>,
}

impl Handle {
    pub fn new<T: Object>(id: Id) -> Self {
        let fresh = Header {
            dispatch: DISPATCH.get().copied().unwrap_or(0),
            kind: T::INVALID,
            id: [id.high, id.low],
        };
        let mut table = TABLE.lock();
        let header = match (table.freed.len() > QUARANTINE).then(|| table.freed.pop_front()).flatten() {
            Some(mut header) => {
                *header = fresh;
                header
            }
            None => Box::new(fresh),
        };
        Self { id, address: std::ptr::from_ref(&*header) as usize, header: Some(header) }
    }

    /// The program's reference count.
    pub fn references(&self) -> u32 {
        TABLE.lock().entries.get(&self.address).map_or(0, |entry| entry.references)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut table = TABLE.lock();
        table.entries.remove(&self.address);
        table.freed.extend(self.header.take());
    }
}

/// Gives the program one more reference to an object, new or not, and returns its handle.
pub fn publish<T: Object>(object: Arc<T>) -> usize {
    let (address, object) = (object.address(), object as Arc<dyn Any + Send + Sync>);
    let mut table = TABLE.lock();
    let entry = table.entries.entry(address).or_insert_with(|| Entry {
        object: Arc::downgrade(&object),
        held: None,
        references: 0,
    });
    entry.references = entry.references.saturating_add(1);
    if entry.held.replace(object).is_none() && T::KEEPS_SESSION {
        HELD.fetch_add(1, Relaxed);
    }
    address
}

/// Whether the program holds nothing but platforms and devices.
pub fn are_all_released() -> bool {
    HELD.load(Relaxed) == 0
}

/// Counts as an object that the program holds, during a call that needs a session and is given none.
pub struct Claim(());

impl Claim {
    pub fn begin() -> Self {
        HELD.fetch_add(1, Relaxed);
        Self(())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        HELD.fetch_sub(1, Relaxed);
    }
}

pub fn get<T: Object>(address: usize) -> ClResult<Arc<T>> {
    // An object's destructor takes the lock, so none may be dropped under it.
    let object = TABLE.lock().entries.get(&address).and_then(|entry| entry.object.upgrade());
    object.and_then(|object| object.downcast().ok()).ok_or(T::INVALID)
}

pub fn retain<T: Object>(address: usize) -> ClResult {
    publish(get::<T>(address)?);
    Ok(())
}

pub fn release<T: Object>(address: usize) -> ClResult {
    // This reference outlives the lock, so that the object is not destroyed under it.
    let object = get::<T>(address)?;
    let mut table = TABLE.lock();
    let entry = table.entries.get_mut(&address).filter(|entry| entry.references > 0).ok_or(T::INVALID)?;
    entry.references -= 1;
    if entry.references == 0 {
        entry.held = None;
        HELD.fetch_sub(T::KEEPS_SESSION.into(), Relaxed);
        drop(table);
        object.on_last_release();
    }
    Ok(())
}
