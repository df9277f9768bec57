//! What the program has mapped.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use telecl_proto::v1::Place;

use crate::host::{HostRegion, Tracking};
use crate::session::Completion;

/// A part of the device's memory that the program has mapped, and where it appears.
#[derive(Clone)]
pub struct Mapping {
    pub place: Place,
    pub region: HostRegion,
    pub is_written: bool,
    /// The command that makes it, where that had not finished when its call returned.
    pub made_by: Option<Arc<Completion>>,
    /// For SVM: the command that ends it, once that has been enqueued.
    pub ended_by: Arc<OnceLock<Arc<Completion>>>,
    pub tracking: Option<Tracking>,
}

impl Mapping {
    /// Whether its map has run and its unmap has not.
    pub fn is_in_force(&self) -> bool {
        self.made_by.as_ref().is_none_or(|map| map.has_completed())
            && !self.ended_by.get().is_some_and(|unmap| unmap.has_finished())
    }
}

/// Whether mappings, lowest first, leave no gap in a range.
pub fn cover<'a>(mappings: impl Iterator<Item = &'a Mapping>, range: &Range<usize>) -> bool {
    let mut end = range.start;
    mappings.map(|mapping| mapping.region.addresses()).any(|next| {
        end = if next.start <= end { end.max(next.end) } else { end };
        end >= range.end
    })
}

/// The open mappings of one object or allocation.
#[derive(Default)]
pub struct Mappings {
    /// By address, and then in the order of their making.
    open: BTreeMap<(usize, u64), Mapping>,
    made: u64,
    longest: usize,
}

impl Mappings {
    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn add(&mut self, mapping: Mapping) {
        let addresses = mapping.region.addresses();
        (self.made, self.longest) = (self.made + 1, self.longest.max(addresses.len()));
        self.open.insert((addresses.start, self.made), mapping);
    }

    /// Takes out the latest mapping at `address`.
    pub fn take(&mut self, address: usize) -> Option<Mapping> {
        let (&key, _) = self.open.range((address, 0)..=(address, u64::MAX)).next_back()?;
        self.open.remove(&key)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Mapping> {
        self.open.values()
    }

    /// Those that have any of these addresses, lowest first.
    pub fn over(&self, range: &Range<usize>) -> impl Iterator<Item = &Mapping> {
        let start = range.start;
        self.open
            .range((range.start.saturating_sub(self.longest), 0)..(range.end, 0))
            .map(|(_, mapping)| mapping)
            .filter(move |mapping| mapping.region.addresses().end > start)
    }
}
