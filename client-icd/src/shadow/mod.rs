//! SVM and USM as shadow allocations: the driver allocates a slab, the client maps memory at the same
//! address, and pointers stored in it then mean the same on both sides.

mod gated;
mod mappings;
mod ranges;
mod reach;
mod slab;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::mirror::PAGE;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Id, SlabKind, Span};

use crate::host::{HostPtr, Tracking};
use crate::lock::{Mutex, rank};
use crate::session::{Completion, Session};
pub use mappings::{Mapping, Mappings, cover};
use reach::Uses;
pub use reach::{Listed, Reach};
pub use slab::Class;
use slab::{Pool, Slab};

/// The size of the largest OpenCL type, `long16`.
const ALIGNMENT: usize = 128;

/// From this size on, an allocation starts on a page, and shares none of its first with another.
const PAGED_BYTES: usize = 16 * PAGE;

/// A launch that points to where one allocation ends and another starts reaches both. A gap prevents
/// that wherever it could cost much.
fn with_padding(size: usize) -> usize {
    (size + usize::from(size >= 2 * PAGE)).next_multiple_of(ALIGNMENT)
}

/// Its range is handed out again only once no unfinished command has it either.
pub struct Allocation {
    slab: Arc<Slab>,
    pub range: Range<usize>,
}

impl Allocation {
    pub fn class(&self) -> Class {
        self.slab.class
    }

    pub fn kind(&self) -> SlabKind {
        self.slab.class.kind
    }

    /// The shadow, from `address` on. It keeps the slab's pages mapped.
    pub fn shadow(&self, address: usize) -> ClResult<HostPtr> {
        self.slab.shadow.as_ref().ok_or(CL_INVALID_VALUE)?.advance(address - self.slab.range.start)
    }

    /// For coarse-grained memory: how to find the changed pages from `address` on.
    pub fn tracking(&self, address: usize) -> Option<Tracking> {
        let digests = self.slab.digests.clone()?;
        Some(Tracking {
            digests,
            offset: address - self.slab.range.start,
            mirror: Some(address),
            is_stale: false,
        })
    }

    /// Has both sides forget what these coarse-grained pages held, since the shadow has changed unseen.
    pub fn forget(&self, range: &Range<usize>) {
        if let Some(digests) = &self.slab.digests {
            digests.forget(self.slab.offsets(range));
            self.slab.session.tell(Body::Forget(span(range)));
        }
    }

    fn padded(&self) -> Range<usize> {
        self.range.start..(self.range.start + with_padding(self.range.len())).min(self.slab.range.end)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.slab.free.lock().give(self.padded());
    }
}

fn span(range: &Range<usize>) -> Span {
    Span { address: range.start as u64, size: range.len() as u64 }
}

/// One context's SVM and USM.
#[derive(Default)]
pub struct Shadow {
    /// Held while asking the server, so that threads which run short together make one slab.
    pools: Mutex<FxHashMap<Class, Pool>, rank::Request>,
    /// By start address.
    slabs: Mutex<BTreeMap<usize, Weak<Slab>>, rank::Object>,
    allocations: Mutex<BTreeMap<usize, Arc<Allocation>>>,
    /// What the program has mapped, directly or through a buffer, by the start of its allocation.
    mappings: Mutex<FxHashMap<usize, Mappings>, rank::Object>,
    uses: Mutex<Uses, rank::Object>,
}

impl Shadow {
    /// `size` is at most `most`, the size of the largest allocation that the driver makes.
    pub fn allocate(
        &self,
        session: &Arc<Session>,
        context: Id,
        class: Class,
        (size, alignment): (usize, usize),
        most: usize,
    ) -> ClResult<usize> {
        let len = with_padding(size).min(most.next_multiple_of(ALIGNMENT));
        let alignment =
            alignment.max(if size < PAGED_BYTES || !slab::has_slack(len, most) { ALIGNMENT } else { PAGE });
        let take = |slab: Arc<Slab>| {
            let start = slab.free.lock().take(len, alignment)?.start;
            Some(Arc::new(Allocation { slab, range: start..start + size }))
        };
        let mut pools = self.pools.lock();
        let pool = pools.entry(class).or_default();
        let found = pool.slabs().find_map(take);
        let allocation = match found {
            Some(allocation) => allocation,
            None => {
                let slab =
                    pool.grow(session, context, class, len + alignment.saturating_sub(SLAB_ALIGNMENT), most)?;
                let mut slabs = self.slabs.lock();
                slabs.retain(|_, slab| slab.strong_count() > 0);
                slabs.insert(slab.range.start, Arc::downgrade(&slab));
                drop(slabs);
                take(slab).ok_or(CL_OUT_OF_RESOURCES)?
            }
        };
        let address = allocation.range.start;
        self.allocations.lock().insert(address, allocation);
        Ok(address)
    }

    /// Takes away the allocation that starts here, if it is USM or SVM as wanted.
    pub fn remove(&self, address: usize, is_unified: bool) -> Option<Arc<Allocation>> {
        let mut allocations = self.allocations.lock();
        allocations.get(&address).filter(|allocation| allocation.kind().is_unified() == is_unified)?;
        let allocation = allocations.remove(&address)?;
        drop(allocations);
        let mappings = self.mappings.lock().remove(&address).unwrap_or_default();
        // The next owner of these pages must not see what was written and never sent.
        for mapping in mappings.all().filter(|mapping| mapping.is_written) {
            allocation.forget(&mapping.region.addresses());
        }
        Some(allocation)
    }

    /// The allocation that holds this address.
    pub fn find(&self, address: usize) -> Option<Arc<Allocation>> {
        let allocations = self.allocations.lock();
        let (_, allocation) = allocations.range(..=address).next_back()?;
        allocation.range.contains(&address).then(|| allocation.clone())
    }

    /// As `find`, for a kernel's argument: a pointer just past the end is as good as any other in C.
    pub fn find_for_kernel(&self, address: usize) -> impl Iterator<Item = Arc<Allocation>> + use<> {
        let allocations = self.allocations.lock();
        let mut nearest = allocations.range(..=address).rev().map(|(_, allocation)| allocation);
        [nearest.next(), nearest.next()]
            .map(|found| found.filter(|found| address <= found.range.end).cloned())
            .into_iter()
            .flatten()
    }

    pub fn has_been_used(&self) -> bool {
        !self.slabs.lock().is_empty()
    }

    /// Whether any of this range is in a slab, allocated or not.
    pub fn is_reserved(&self, range: Range<usize>) -> bool {
        let nearest = self.slabs.lock().range(..range.end).next_back().and_then(|(_, slab)| slab.upgrade());
        nearest.is_some_and(|slab| slab.range.end > range.start)
    }

    /// Runs `edit` on an allocation's mappings.
    pub fn with_mappings<T>(&self, allocation: &Allocation, edit: impl FnOnce(&mut Mappings) -> T) -> T {
        let mut all = self.mappings.lock();
        let mut list = all.remove(&allocation.range.start).unwrap_or_default();
        let result = edit(&mut list);
        if list.count() > 0 {
            all.insert(allocation.range.start, list);
        }
        result
    }

    /// Whether the program has all of this range mapped, and for writing if it `needs_writing`, for a command
    /// that `is_gated` by a
    /// user event or not. One that is not cannot be ordered after a map that is.
    pub fn is_mapped(
        &self,
        allocation: &Allocation,
        range: &Range<usize>,
        needs_writing: bool,
        is_gated: bool,
    ) -> bool {
        let holds = |map: &Arc<Completion>| {
            map.has_completed() || (!map.has_ended() && (is_gated || !map.is_gated()))
        };
        self.with_mappings(allocation, |mappings| {
            let fitting = mappings.over(range).filter(|mapping| mapping.is_written || !needs_writing);
            cover(fitting.filter(|it| it.made_by.as_ref().is_none_or(holds)), range)
        })
    }
}

fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
