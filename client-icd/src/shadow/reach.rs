//! The SVM and USM that a command can reach. That memory outlives the command, and the host's changes
//! to it are sent ahead. All other memory costs the command nothing.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use telecl_proto::ClResult;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Await, Patch, Span};

use super::gated::{Gated, WeakList};
use super::{Allocation, Shadow, Slab, meet, span};
use crate::lock::{Held, rank};
use crate::session::{Completion, Session};

/// The most spans that a command names in one slab.
const SPANS: usize = 1024;

/// The allocations that a program has listed for a kernel, as runs of addresses in each slab.
#[derive(Clone, Default)]
pub struct Listed(Vec<(Weak<Slab>, Ranges)>);

pub(super) type Ranges = Arc<[Range<usize>]>;

impl Listed {
    pub fn new(mut allocations: Vec<Arc<Allocation>>) -> Self {
        allocations.sort_unstable_by_key(|allocation| allocation.range.start);
        let of_slab = |group: &[Arc<Allocation>]| {
            let mut ranges = Runs::new();
            group.iter().for_each(|allocation| runs::push(&mut ranges, allocation.padded()));
            (Arc::downgrade(&group[0].slab), ranges.into())
        };
        Self(allocations.chunk_by(|a, b| Arc::ptr_eq(&a.slab, &b.slab)).map(of_slab).collect())
    }
}

#[derive(Default)]
pub struct Reach {
    pub(super) areas: Vec<Area>,
    allocations: Vec<Arc<Allocation>>,
    /// It reaches all USM of these kinds, even what is allocated while it waits.
    pub(super) kinds: u32,
}

#[derive(Clone)]
pub(super) struct Area {
    pub slab: Arc<Slab>,
    pub ranges: Ranges,
    pub is_written: bool,
}

impl Reach {
    pub fn is_empty(&self) -> bool {
        self.areas.is_empty() && self.kinds == 0
    }

    /// `range` is inside the allocation.
    pub fn add(&mut self, allocation: Arc<Allocation>, range: Range<usize>, is_written: bool) {
        self.areas.push(Area { slab: allocation.slab.clone(), ranges: Arc::new([range]), is_written });
        self.allocations.push(allocation);
    }

    /// Appends to `slabs` an address in each of their slabs, which are all that the driver knows.
    pub fn add_listed(&mut self, listed: &Listed, slabs: &mut Vec<u64>) {
        for (slab, ranges) in &listed.0 {
            let Some(slab) = slab.upgrade() else { continue };
            slabs.push(slab.range.start as u64);
            self.areas.push(Area { slab, ranges: ranges.clone(), is_written: true });
        }
    }

    pub fn add_kinds(&mut self, kinds: u32) {
        self.kinds |= kinds;
    }

    /// The twinned memory that the command may write, apart from whole kinds.
    pub fn writes(&self) -> Vec<Span> {
        let is_named = |area: &&Area| {
            area.is_written && area.slab.twin.is_some() && self.kinds & area.slab.class.kind.bit() == 0
        };
        let spans = |area: &Area| match &area.ranges[..] {
            // Searching the gaps as well costs the server less than so long a list would.
            [first, .., last] if area.ranges.len() > SPANS => vec![span(&(first.start..last.end))],
            ranges => ranges.iter().map(span).collect(),
        };
        self.areas.iter().filter(is_named).flat_map(spans).collect()
    }

    pub(super) fn twinned(&self) -> impl Iterator<Item = &Area> {
        self.areas.iter().filter(|area| area.slab.twin.is_some())
    }

    fn includes(&self, allocation: &Allocation) -> bool {
        let meets = |area: &Area| area.ranges.iter().any(|range| meet(range, &allocation.range));
        self.kinds & allocation.kind().bit() != 0 || self.areas.iter().any(meets)
    }
}

/// A command's hold on its reach. It is dropped when the command ends.
pub struct Use {
    pub(super) reach: Reach,
    /// The slabs of its kinds, as they were when it was enqueued.
    _slabs: Vec<Arc<Slab>>,
    /// Unset while the command is being enqueued.
    pub completion: OnceLock<Arc<Completion>>,
}

#[derive(Default)]
pub(super) struct Uses {
    all: WeakList<Use>,
    gated: Gated,
}

impl Shadow {
    /// Sends the host's changes to what a command is about to reach.
    pub fn begin_use(&self, reach: Reach) -> ClResult<Arc<Use>> {
        let using = Arc::new(Use { _slabs: self.slabs_of(reach.kinds), reach, completion: OnceLock::new() });
        // Listed first, so that a user event which is set meanwhile cannot miss it.
        let mut uses = self.uses.lock();
        uses.all.push(&using);
        uses.gated.add(&using);
        drop(uses);
        self.publish(&using.reach).map(|()| using)
    }

    /// Sends the host's changes to what commands that wait for a user event will reach.
    pub fn publish_for_gated(&self) -> ClResult {
        let reach = self.uses.lock().gated.reach();
        self.publish(&reach)
    }

    /// Waits for the commands that can reach an allocation.
    pub fn await_uses(&self, session: &Session, allocation: &Allocation) -> ClResult {
        let uses = self.unfinished().into_iter().filter(|using| using.reach.includes(allocation));
        let commands: Vec<_> = uses.filter_map(|using| using.completion.get().cloned()).collect();
        commands.iter().for_each(|command| session.tell(Body::Await(Await { event: Some(command.id) })));
        commands.iter().rev().try_for_each(|command| session.wait(|| command.has_ended()))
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

    fn publish(&self, reach: &Reach) -> ClResult {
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
            merged.iter().try_for_each(|range| group[0].0.publish(range))?;
        }
        Ok(())
    }
}

impl Slab {
    fn publish(&self, range: &Range<usize>) -> ClResult {
        let Some(twin) = &self.twin else { return Ok(()) };
        let mut rest = twin.look(self.offsets(range));
        while !rest.is_empty() {
            self.session.wait_for_room()?;
            // The twin has a lock of its own, under which the patch is posted.
            let _twin = Held::<rank::Object>::enter();
            twin.next_patch(&mut rest, |offset, lines| {
                self.session.tell(Body::Patch(Patch {
                    slab: Some(self.id),
                    offset: offset as u64,
                    lines: lines.into(),
                }))
            });
        }
        Ok(())
    }
}
