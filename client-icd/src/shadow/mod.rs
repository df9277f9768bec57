//! SVM and USM as shadow allocations: the driver allocates a slab, the client maps memory at the same
//! address, and pointers stored in it then mean the same on both sides.
//!
//! Coarse-grained memory travels when it is mapped and unmapped. Memory that the program uses without mapping is
//! *twinned*: each side keeps a second copy, the twin, and compares with it to find its own changes. In a merged context
//! the client has a twin for each server, and passes one server's changes on to the others as if they were its own.

mod allocation;
mod gated;
mod mappings;
mod ranges;
mod reach;
mod slab;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use opencl_sys::*;
use rustc_hash::FxHashMap;
use telecl_proto::ClResult;
use telecl_proto::limits::SLAB_ALIGNMENT;
use telecl_proto::mirror::PAGE;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::v1::Id;

use crate::lock::{Mutex, rank};
use crate::session::{Completion, Session};
pub use allocation::Allocation;
use allocation::with_padding;
use gated::{Gated, WeakList};
pub use mappings::{Mapping, Mappings, cover};
pub use reach::{Listed, Reach, Use};
pub use slab::Class;
use slab::{ALIGNMENT, Owner, Pace, Pool, Slab};

/// From this size on, an allocation starts on a page, and shares none of its first with another.
const PAGED_BYTES: usize = 16 * PAGE;

/// One context's SVM and USM.
pub struct Shadow {
    owner: Arc<Owner>,
    /// Held while asking the server, so that threads which run short together make one slab.
    pools: Mutex<FxHashMap<Class, Pool>, rank::Request>,
    /// The slabs and the allocations, each by its start address.
    slabs: Mutex<BTreeMap<usize, Weak<Slab>>, rank::Object>,
    allocations: Mutex<BTreeMap<usize, Arc<Allocation>>>,
    /// What the program has mapped, directly or through a buffer, by the start of its allocation.
    mappings: Mutex<FxHashMap<usize, Mappings>, rank::Object>,
    uses: Mutex<Uses, rank::Object>,
}

struct Uses {
    all: WeakList<Use>,
    /// Those that reach twinned memory.
    twinned: WeakList<Use>,
    /// By site.
    gated: Vec<Gated>,
}

pub struct Request {
    pub size: usize,
    pub alignment: usize,
    /// The size of the largest allocation that the driver makes, which `size` is within.
    pub most: usize,
    pub is_read_only: bool,
}

impl Shadow {
    /// There is a session for each of the context's servers.
    pub fn new(context: Id, sessions: Vec<Arc<Session>>) -> Self {
        let (pools, slabs, allocations, mappings, all, twinned) = Default::default();
        let uses = Uses { all, twinned, gated: sessions.iter().map(|_| Gated::default()).collect() }.into();
        Self { owner: Arc::new(Owner { context, sessions }), pools, slabs, allocations, mappings, uses }
    }

    pub fn allocate(
        &self,
        class: Class,
        Request { size, alignment, most, is_read_only }: Request,
    ) -> ClResult<usize> {
        let len = with_padding(size).min(most.next_multiple_of(ALIGNMENT));
        let alignment =
            alignment.max(if size < PAGED_BYTES || !slab::has_slack(len, most) { ALIGNMENT } else { PAGE });
        let take = |slab: Arc<Slab>| {
            let start = slab.free.lock().take(len, alignment)?.start;
            Some(Arc::new(Allocation { slab, range: start..start + size, is_read_only }))
        };
        let mut pools = self.pools.lock();
        let pool = pools.entry(class).or_default();
        let found = pool.slabs().find_map(take);
        let allocation = match found {
            Some(allocation) => allocation,
            None => {
                let slab =
                    pool.grow(&self.owner, class, len + alignment.saturating_sub(SLAB_ALIGNMENT), most)?;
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

    /// Whether the program has all of this range mapped, and for writing if it `needs_writing`, by the time that a new
    /// command runs. A map that waits for a user event counts only if that command `is_gated` too, since it could not
    /// be ordered after the map otherwise.
    pub fn is_mapped(
        &self,
        allocation: &Allocation,
        range: &Range<usize>,
        needs_writing: bool,
        is_gated: bool,
    ) -> bool {
        let holds = |map: &Arc<Completion>| {
            map.has_completed() || (!map.has_finished() && (is_gated || !map.is_gated()))
        };
        self.with_mappings(allocation, |mappings| {
            let fitting = mappings.over(range).filter(|mapping| mapping.is_written || !needs_writing);
            cover(fitting.filter(|it| it.made_by.as_ref().is_none_or(holds)), range)
        })
    }

    /// Sends the host's changes to what a command is about to reach on this site.
    pub fn begin_use(&self, site: usize, reach: Reach) -> ClResult<Arc<Use>> {
        let using = Arc::new(Use { _slabs: self.slabs_of(reach.kinds), reach, completion: OnceLock::new() });
        // Listed first, so that a user event which is set meanwhile cannot miss it.
        let mut uses = self.uses.lock();
        uses.all.push(&using);
        if using.reach.may_be_twinned() {
            uses.twinned.push(&using);
            uses.gated[site].add(&using);
        }
        drop(uses);
        self.publish(site, &using.reach, Pace::OfTheLink).map(|()| using)
    }

    /// Sends the host's changes to what commands that wait for a user event will reach, in a context on one server.
    pub fn publish_for_gated(&self) -> ClResult {
        let reach = self.uses.lock().gated[0].reach(false);
        self.publish(0, &reach, Pace::OfTheLink)
    }

    /// Whether any unfinished command reaches twinned memory.
    pub fn is_twin_in_use(&self) -> bool {
        self.uses.lock().twinned.has_any()
    }

    /// Sends a server of a merged context what it lacks of all that its unfinished commands reach. It never waits.
    pub fn catch_up(&self, site: usize) {
        let reach = self.uses.lock().gated[site].reach(true);
        // Only a wait can fail.
        let _ = self.publish(site, &reach, Pace::Unchecked);
    }

    /// Waits for the commands that can reach an allocation.
    pub fn await_uses(&self, allocation: &Allocation) -> ClResult {
        let uses = self.unfinished().into_iter().filter(|using| using.reach.includes(allocation));
        let commands: Vec<_> = uses.filter_map(|using| using.completion.get().cloned()).collect();
        commands.iter().for_each(|command| command.request_report());
        commands.iter().rev().try_for_each(|command| command.session.wait(|| command.has_finished()))
    }

    fn unfinished(&self) -> Vec<Arc<Use>> {
        self.uses.lock().all.live().collect()
    }

    fn slabs_of(&self, kinds: u32) -> Vec<Arc<Slab>> {
        if kinds == 0 {
            return Vec::new();
        }
        let mut slabs: Vec<_> = self.slabs.lock().values().filter_map(Weak::upgrade).collect();
        slabs.retain(|slab| kinds & slab.class.kind.bit() != 0);
        slabs
    }

    fn publish(&self, site: usize, reach: &Reach, pace: Pace) -> ClResult {
        let mut ranges = Vec::new();
        for area in reach.twinned() {
            ranges.extend(area.ranges.iter().map(|range| (&area.slab, range.clone())));
        }
        let whole = self.slabs_of(reach.kinds);
        ranges.extend(whole.iter().map(|slab| (slab, slab.range.clone())));
        ranges.sort_by_key(|(_, range)| range.start);
        for group in ranges.chunk_by(|a, b| Arc::ptr_eq(a.0, b.0)) {
            let mut merged = Runs::new();
            group.iter().for_each(|(_, range)| runs::push(&mut merged, range.clone()));
            merged.iter().try_for_each(|range| group[0].0.publish(site, range, pace))?;
        }
        Ok(())
    }
}
