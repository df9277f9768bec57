//! The free parts of one slab. They are kept apart from the memory, which the program may overwrite.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Best fit, with neighbours joined. Both operations take logarithmic time.
#[derive(Default)]
pub struct FreeRanges {
    ends: BTreeMap<usize, usize>,
    /// Length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl FreeRanges {
    /// Takes `len` bytes that start on a multiple of `alignment`.
    pub fn take(&mut self, len: usize, alignment: usize) -> Option<Range<usize>> {
        let fits =
            |&&(length, start): &&(usize, usize)| start.next_multiple_of(alignment) - start + len <= length;
        // A few tight fits are tried, and then a range that fits wherever it starts.
        let tight = self.by_length.range((len, 0)..).take(8).find(fits);
        let &(length, start) =
            tight.or_else(|| self.by_length.range((len.checked_add(alignment)?, 0)..).next())?;
        let taken = start.next_multiple_of(alignment)..start.next_multiple_of(alignment) + len;
        self.remove(start..start + length);
        self.add(start..taken.start);
        self.add(taken.end..start + length);
        Some(taken)
    }

    pub fn give(&mut self, mut range: Range<usize>) {
        if let Some((&start, &end)) =
            self.ends.range(..range.start).next_back().filter(|&(_, &end)| end == range.start)
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.ends.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.add(range);
    }

    pub fn longest(&self) -> usize {
        self.by_length.last().map_or(0, |&(length, _)| length)
    }

    fn add(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_length.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, range: Range<usize>) {
        self.ends.remove(&range.start);
        self.by_length.remove(&(range.len(), range.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn ranges_are_aligned_and_apart_and_join_again(steps in prop::collection::vec((1..300usize, 0..8u32, any::<Option<usize>>()), 0..80)) {
            let (mut free, mut taken) = (FreeRanges::default(), Vec::<Range<usize>>::new());
            free.give(1000..5000);
            for (len, shift, release) in steps {
                if let Some(range) = free.take(len, 1 << shift) {
                    prop_assert!(range.len() == len && range.start % (1 << shift) == 0 && range.start >= 1000 && range.end <= 5000);
                    prop_assert!(taken.iter().all(|other| other.end <= range.start || range.end <= other.start));
                    taken.push(range);
                }
                if let Some(index) = release.and_then(|index| index.checked_rem(taken.len())) {
                    free.give(taken.swap_remove(index));
                }
            }
            taken.into_iter().for_each(|range| free.give(range));
            prop_assert_eq!(free.longest(), 4000);
        }
    }
}
