//! The SVM and USM that a command can reach. That memory is kept until the command has finished, and the
//! host's changes to it are sent ahead of the command. No other memory is searched for changes.

use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::v1::Span;

use super::allocation::{Allocation, span};
use super::slab::Slab;
use crate::session::Completion;

/// The most spans that a command names in one slab.
const SPANS: usize = 1024;

/// The allocations that a program has listed for a kernel, as runs of addresses in each slab. Those that are
/// read-only have runs of their own.
#[derive(Clone, Default)]
pub struct Listed(Vec<(Weak<Slab>, Ranges, bool)>);

pub(super) type Ranges = Arc<[Range<usize>]>;

impl Listed {
    pub fn new(mut allocations: Vec<Arc<Allocation>>) -> Self {
        allocations.sort_unstable_by_key(|allocation| (allocation.is_read_only, allocation.range.start));
        let of_slab = |group: &[Arc<Allocation>]| {
            let mut ranges = Runs::new();
            group.iter().for_each(|allocation| runs::push(&mut ranges, allocation.padded()));
            (Arc::downgrade(&group[0].slab), ranges.into(), group[0].is_read_only)
        };
        Self(
            allocations
                .chunk_by(|a, b| Arc::ptr_eq(&a.slab, &b.slab) && a.is_read_only == b.is_read_only)
                .map(of_slab)
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Default)]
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

    /// Adds a `range` that is inside the allocation.
    pub fn add(&mut self, allocation: Arc<Allocation>, range: Range<usize>, is_written: bool) {
        self.areas.push(Area { slab: allocation.slab.clone(), ranges: Arc::new([range]), is_written });
        self.allocations.push(allocation);
    }

    /// Adds listed allocations. `slabs` gets an address in each of their slabs, since the driver knows only slabs.
    pub fn add_listed(&mut self, listed: &Listed, slabs: &mut Vec<u64>) {
        for (slab, ranges, is_read_only) in &listed.0 {
            let Some(slab) = slab.upgrade() else { continue };
            slabs.push(slab.range.start as u64);
            self.areas.push(Area { slab, ranges: ranges.clone(), is_written: !is_read_only });
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        self.areas.extend_from_slice(&other.areas);
        self.allocations.extend_from_slice(&other.allocations);
        self.kinds |= other.kinds;
    }

    pub fn may_be_twinned(&self) -> bool {
        self.kinds != 0 || self.twinned().next().is_some()
    }

    pub fn add_kinds(&mut self, kinds: u32) {
        self.kinds |= kinds;
    }

    /// The addresses that it names, and whether it may write them.
    pub fn ranges(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        self.areas.iter().flat_map(|area| area.ranges.iter().map(|range| (range.clone(), area.is_written)))
    }

    /// Extends a range that ends with one of its allocations over that one's padding, which a list of them includes.
    pub fn pad(&self, range: Range<usize>) -> Range<usize> {
        let last = self.allocations.iter().find(|allocation| allocation.range.end == range.end);
        range.start..last.map_or(range.end, |allocation| allocation.padded().end)
    }

    /// The twinned memory that the command may write. Kinds of USM that it reaches as a whole are left out.
    pub fn writes(&self) -> Vec<Span> {
        let is_named = |area: &&Area| {
            area.is_written && area.slab.is_twinned() && self.kinds & area.slab.class.kind.bit() == 0
        };
        let spans = |area: &Area| match &area.ranges[..] {
            // Searching the gaps as well costs the server less than so long a list would.
            [first, .., last] if area.ranges.len() > SPANS => vec![span(&(first.start..last.end))],
            ranges => ranges.iter().map(span).collect(),
        };
        self.areas.iter().filter(is_named).flat_map(spans).collect()
    }

    pub(super) fn twinned(&self) -> impl Iterator<Item = &Area> {
        self.areas.iter().filter(|area| area.slab.is_twinned())
    }

    /// Whether this address is in a twinned slab that it reaches.
    pub fn is_twinned_at(&self, address: usize) -> bool {
        self.twinned().any(|area| area.slab.range.contains(&address))
    }

    pub(super) fn includes(&self, allocation: &Allocation) -> bool {
        let meets = |area: &Area| area.ranges.iter().any(|range| meet(range, &allocation.range));
        self.kinds & allocation.kind().bit() != 0 || self.areas.iter().any(meets)
    }
}

/// Keeps what a command can reach. It is dropped when the command finishes.
pub struct Use {
    pub(super) reach: Reach,
    /// The slabs of its kinds, as they were when it was enqueued.
    pub(super) _slabs: Vec<Arc<Slab>>,
    /// It is unset while the command is being enqueued.
    pub completion: OnceLock<Arc<Completion>>,
}

fn meet(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
