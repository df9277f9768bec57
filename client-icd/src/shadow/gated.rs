//! The twinned memory that commands which wait for user events can reach. Setting any user event sends the
//! host's changes to all of it, so the work of listing it must not grow with the number of those commands.
//!
//! In a merged context any command may wait for another server, so there all unfinished commands count as gated.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use super::reach::{Area, Ranges, Reach, Use};
use super::slab::Slab;

/// A slab with more different areas than this is searched from the first to the last, gaps and all.
const AREAS: usize = 64;

/// Values that are listed for as long as they live. Those that have gone are taken out now and then.
pub struct WeakList<T>(VecDeque<Weak<T>>);

impl<T> Default for WeakList<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> WeakList<T> {
    pub fn push(&mut self, value: &Arc<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|value| value.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.push_back(Arc::downgrade(value));
    }

    pub fn live(&self) -> impl Iterator<Item = Arc<T>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    pub fn has_any(&mut self) -> bool {
        while self.0.front().is_some_and(|value| value.strong_count() == 0) {
            self.0.pop_front();
        }
        !self.0.is_empty()
    }
}

#[derive(Default)]
pub struct Gated {
    /// The commands that have been enqueued since a user event was last set, gated or not.
    unsorted: WeakList<Use>,
    by_kinds: FxHashMap<u32, WeakList<Use>>,
    by_slab: FxHashMap<Id, InSlab>,
}

#[derive(Default)]
struct InSlab {
    /// By first and last address, and for an area of several ranges by the address of their list.
    areas: BTreeMap<(usize, usize, usize), UsedArea>,
    /// No area ends after this.
    end: usize,
    /// How many areas were left when all those without a user were last taken out.
    kept: usize,
}

/// An area, and the commands that reach it. It does not keep its slab.
struct UsedArea {
    slab: Weak<Slab>,
    ranges: Ranges,
    users: WeakList<Use>,
}

impl Gated {
    pub fn add(&mut self, using: &Arc<Use>) {
        self.unsorted.push(using);
    }

    /// All that the gated commands reach, and perhaps the gaps between.
    pub fn reach(&mut self, are_all_gated: bool) -> Reach {
        let mut reach = Reach::default();
        for using in std::mem::take(&mut self.unsorted).live() {
            match using.completion.get() {
                Some(command) if are_all_gated || command.gate.is_some() => self.sort(&using),
                Some(_) => {}
                // Another thread is enqueueing it, so it may turn out to be gated.
                None => {
                    reach.kinds |= using.reach.kinds;
                    reach.areas.extend(using.reach.twinned().cloned());
                    self.unsorted.push(&using);
                }
            }
        }
        self.by_kinds.retain(|_, users| users.has_any());
        self.by_kinds.keys().for_each(|kinds| reach.kinds |= kinds);
        self.by_slab.retain(|_, in_slab| in_slab.forget_unused());
        self.by_slab.values().for_each(|in_slab| in_slab.list(&mut reach.areas));
        reach
    }

    fn sort(&mut self, using: &Arc<Use>) {
        if using.reach.kinds != 0 {
            self.by_kinds.entry(using.reach.kinds).or_default().push(using);
        }
        for Area { slab, ranges, .. } in using.reach.twinned() {
            let key = match &ranges[..] {
                [] => continue,
                [only] => (only.start, only.end, 0),
                [first, .., last] => (first.start, last.end, ranges.as_ptr() as usize),
            };
            let new = || UsedArea {
                slab: Arc::downgrade(slab),
                ranges: ranges.clone(),
                users: WeakList::default(),
            };
            let in_slab = self.by_slab.entry(slab.id).or_default();
            in_slab.areas.entry(key).or_insert_with(new).users.push(using);
            in_slab.end = in_slab.end.max(key.1);
        }
    }
}

impl InSlab {
    /// Returns whether any area is left.
    fn forget_unused(&mut self) -> bool {
        while let Some(mut first) = self.areas.first_entry()
            && !first.get_mut().users.has_any()
        {
            first.remove();
        }
        while let Some(mut last) = self.areas.last_entry()
            && !last.get_mut().users.has_any()
        {
            last.remove();
        }
        if self.areas.len() <= AREAS || self.areas.len() > 2 * self.kept {
            self.areas.retain(|_, used| used.users.has_any());
            self.end = self.areas.keys().map(|&(_, end, _)| end).max().unwrap_or(0);
            self.kept = self.areas.len();
        }
        !self.areas.is_empty()
    }

    fn list(&self, out: &mut Vec<Area>) {
        let area =
            |used: &UsedArea, ranges| Some(Area { slab: used.slab.upgrade()?, ranges, is_written: false });
        match self.areas.first_key_value().filter(|_| self.areas.len() > AREAS) {
            Some((&(start, ..), first)) => {
                out.extend(area(first, std::iter::once(start..self.end).collect()))
            }
            None => out.extend(self.areas.values().filter_map(|used| area(used, used.ranges.clone()))),
        }
    }
}
