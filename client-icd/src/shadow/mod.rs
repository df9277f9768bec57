//! Shared virtual memory as shadow allocations: the driver allocates a slab, the client maps memory at
//! the same address, and pointers stored in it then mean the same on both sides.

mod ranges;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use opencl_sys::*;
use parking_lot::Mutex;
use telecl_proto::ClResult;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CreateSlab, Id, reply};

use crate::host::{HostPtr, Mapping, Pages};
use crate::session::{LOST, Session};
use ranges::FreeRanges;

/// The size of the largest OpenCL type, `long16`.
const ALIGNMENT: usize = 128;

/// Each slab is as large as all that the context has, within these bounds. A request that would take
/// over half of one gets a slab to itself.
const SLAB_BYTES: Range<usize> = 2 << 20..256 << 20;

/// After a collision, a slab is large enough that `malloc` in a CPU driver takes it from `mmap`, not
/// from a heap that lies where the client's own does.
const RETRY_BYTES: usize = 64 << 20;
const ATTEMPTS: u32 = 10;

struct Slab {
    session: Arc<Session>,
    id: Id,
    memory: HostPtr,
    size: usize,
    free: Mutex<FreeRanges>,
}

impl Drop for Slab {
    fn drop(&mut self) {
        self.session.release(self.id);
    }
}

/// Its range is handed out again only once no unfinished command has it either.
pub struct Allocation {
    slab: Arc<Slab>,
    pub range: Range<usize>,
    pub mappings: Mutex<Vec<Mapping>>,
}

impl Allocation {
    /// The shadow, from `address` on. It keeps the slab's pages mapped.
    pub fn shadow(&self, address: usize) -> ClResult<HostPtr> {
        self.slab.memory.advance(address - self.slab.memory.address())
    }

    /// Whether the program has any of this range mapped, directly or through a buffer.
    pub fn is_mapped(&self, range: Range<usize>) -> bool {
        let meets = |mapped: Range<usize>| mapped.start < range.end && range.start < mapped.end;
        self.mappings.lock().iter().any(|mapping| meets(mapping.region.addresses()))
    }

    /// The address by which the server knows its slab.
    pub fn slab_address(&self) -> usize {
        self.slab.memory.address()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.slab.free.lock().give(self.range.start..self.range.end.next_multiple_of(ALIGNMENT));
    }
}

/// One context's shared virtual memory.
#[derive(Default)]
pub struct Shadow {
    /// Held while asking the server, so that threads which run short together make one slab.
    slabs: Mutex<Slabs>,
    /// By start address.
    allocations: Mutex<BTreeMap<usize, Arc<Allocation>>>,
}

#[derive(Default)]
struct Slabs {
    /// A slab goes back to the server with its last allocation.
    all: Vec<Weak<Slab>>,
    /// Except this one, so that allocating and freeing in a loop costs no round trip.
    latest: Option<Arc<Slab>>,
}

impl Shadow {
    pub fn allocate(
        &self,
        session: &Arc<Session>,
        context: Id,
        size: usize,
        alignment: usize,
    ) -> ClResult<usize> {
        let len = size.checked_next_multiple_of(ALIGNMENT).ok_or(CL_INVALID_BUFFER_SIZE)?;
        let alignment = alignment.max(ALIGNMENT);
        let take = |slab: Arc<Slab>| {
            let start = slab.free.lock().take(len, alignment)?.start;
            Some(Arc::new(Allocation { slab, range: start..start + size, mappings: Mutex::default() }))
        };
        let mut slabs = self.slabs.lock();
        let found = slabs.all.iter().rev().filter_map(Weak::upgrade).find_map(take);
        let allocation = match found {
            Some(allocation) => allocation,
            None => take(slabs.grow(session, context, len + alignment.saturating_sub(SLAB_ALIGNMENT))?)
                .ok_or(CL_OUT_OF_RESOURCES)?,
        };
        let address = allocation.range.start;
        self.allocations.lock().insert(address, allocation);
        Ok(address)
    }

    /// Takes away the allocation that starts here.
    pub fn remove(&self, address: usize) -> Option<Arc<Allocation>> {
        self.allocations.lock().remove(&address)
    }

    /// The allocation that holds this address.
    pub fn find(&self, address: usize) -> Option<Arc<Allocation>> {
        let allocations = self.allocations.lock();
        let (_, allocation) = allocations.range(..=address).next_back()?;
        allocation.range.contains(&address).then(|| allocation.clone())
    }
}

impl Slabs {
    fn grow(&mut self, session: &Arc<Session>, context: Id, needed: usize) -> ClResult<Arc<Slab>> {
        // An empty slab that was too small is only in the way.
        self.latest.take_if(|slab| slab.free.lock().longest() == slab.size);
        self.all.retain(|slab| slab.strong_count() > 0);
        let held: usize = self.all.iter().filter_map(Weak::upgrade).map(|slab| slab.size).sum();
        let (usual, exact) =
            (held.clamp(SLAB_BYTES.start, SLAB_BYTES.end), needed.next_multiple_of(SLAB_ALIGNMENT));
        let size = if exact > usual / 2 { exact } else { usual };
        // A device that is nearly full may still have room for what was asked.
        let slab = Slab::new(session, context, size)
            .or_else(|code| if size > exact { Slab::new(session, context, exact) } else { Err(code) })?;
        self.all.push(Arc::downgrade(&slab));
        if slab.size <= SLAB_BYTES.end {
            self.latest = Some(slab.clone());
        }
        Ok(slab)
    }
}

impl Slab {
    fn new(session: &Arc<Session>, context: Id, size: usize) -> ClResult<Arc<Self>> {
        // Refused slabs stay until the end, or the driver would offer them again.
        let mut refused = Vec::new();
        let mut attempt = |collisions| {
            let (id, size) = (Id::mint(), if collisions < 2 { size } else { size.max(RETRY_BYTES) });
            let command = CreateSlab { id: Some(id), context: Some(context), size: size as u64, collisions };
            let Some(reply::Value::Slab(slab)) = session.call(Body::CreateSlab(command))? else {
                return Err(LOST);
            };
            let address = slab.address as usize;
            let Some(pages) = Pages::at(address, size).filter(|_| address.is_multiple_of(SLAB_ALIGNMENT))
            else {
                refused.push(id);
                return Ok(None);
            };
            let mut free = FreeRanges::default();
            free.give(address..address + size);
            Ok(Some(Arc::new(Self {
                session: session.clone(),
                id,
                memory: pages.start(),
                size,
                free: free.into(),
            })))
        };
        let slab = (0..ATTEMPTS).find_map(|collisions| attempt(collisions).transpose());
        refused.into_iter().for_each(|id| session.release(id));
        slab.unwrap_or(Err(CL_OUT_OF_HOST_MEMORY))
    }
}
