//! The host memory in which unfinished reads may still store bytes.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::v1::Id;

use crate::host::Aliases;

#[derive(Default)]
pub(super) struct Reads {
    /// The end address of each, by its start address and its event.
    ends: BTreeMap<(usize, u64, u64), usize>,
    longest: usize,
    /// The start addresses of those whose memory has not been checked for aliases. That takes system calls, so it
    /// is done only if another transfer could collide with them.
    unchecked: FxHashMap<Id, usize>,
    with_aliases: FxHashSet<Id>,
    aliases: Aliases,
}

impl Reads {
    pub fn insert(&mut self, event: Id, addresses: &Range<usize>) {
        self.longest = self.longest.max(addresses.len());
        self.ends.insert((addresses.start, event.high, event.low), addresses.end);
        self.unchecked.insert(event, addresses.start);
    }

    pub fn remove(&mut self, event: Id, addresses: &Range<usize>) {
        if self.ends.remove(&(addresses.start, event.high, event.low)).is_some() {
            self.unchecked.remove(&event);
            self.with_aliases.remove(&event);
        }
        if self.ends.is_empty() {
            self.longest = 0;
        }
    }

    /// Whether any of them may change the bytes at these addresses, directly or through another mapping of the pages.
    pub fn may_reach(&mut self, addresses: Range<usize>) -> bool {
        let from = (addresses.start.saturating_sub(self.longest), 0, 0);
        if self.ends.range(from..(addresses.end, 0, 0)).any(|(_, &end)| end > addresses.start) {
            return true;
        }
        if !self.unchecked.is_empty() {
            let found = self.unchecked.drain().filter(|&(_, start)| self.aliases.may_exist_for(start));
            self.with_aliases.extend(found.map(|(event, _)| event));
        }
        !self.with_aliases.is_empty() && self.aliases.may_exist_for(addresses.start)
    }
}
