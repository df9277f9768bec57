//! Dirty pages are the pages that are worth comparing, because they may have been written since they were last compared.

use std::ops::Range;

use super::PAGE;
use super::watch::Watch;

/// Comparing this many bytes is as quick as asking the kernel which of them have been written.
const SMALL: usize = 8 * PAGE;

/// Without a watch, every page is always dirty.
pub(super) struct DirtyPages {
    watch: Option<Watch>,
    /// One bit for each page. The kernel reports a write only once, so the report is kept until the page is compared.
    bits: Vec<u64>,
    /// How many bytes have been sent or received since the last call of `look`.
    moved: usize,
}

impl DirtyPages {
    pub fn new(size: usize, watch: Option<Watch>) -> Self {
        let words = if watch.is_some() { size.div_ceil(64 * PAGE) } else { 0 };
        Self { watch, bits: vec![0; words], moved: 0 }
    }

    pub fn is_watched(&self) -> bool {
        self.watch.is_some()
    }

    pub fn note_moved(&mut self, bytes: usize) {
        self.moved = self.moved.saturating_add(bytes);
    }

    /// Learns which pages of this range have been written.
    pub fn look(&mut self, range: Range<usize>) {
        let Some(watch) = self.watch.as_ref().filter(|_| range.len() > SMALL) else { return self.add(range) };
        // A page fault costs several times as much as comparing a page, so memory that changes a lot stays unprotected.
        let is_busy = std::mem::take(&mut self.moved) > range.len() / 4;
        watch.written(range, !is_busy, |written| set(&mut self.bits, touching(written), true));
    }

    pub fn add(&mut self, range: Range<usize>) {
        set(&mut self.bits, touching(range), true);
    }

    /// Clears the pages that lie wholly in this range.
    pub fn clear(&mut self, range: Range<usize>) {
        set(&mut self.bits, range.start.div_ceil(PAGE)..range.end / PAGE, false);
    }

    /// The first run of dirty pages in this range, cut to fit it.
    pub fn first_in(&self, range: Range<usize>) -> Option<Range<usize>> {
        if range.is_empty() || self.watch.is_none() {
            return (!range.is_empty()).then_some(range);
        }
        let pages = touching(range.clone());
        let first = self.find(pages.clone(), true)?;
        let end = self.find(first..pages.end, false).unwrap_or(pages.end);
        Some((first * PAGE).max(range.start)..(end * PAGE).min(range.end))
    }

    fn find(&self, mut pages: Range<usize>, wanted: bool) -> Option<usize> {
        while !pages.is_empty() {
            let word = self.bits[pages.start / 64];
            match (if wanted { word } else { !word }) >> (pages.start % 64) {
                0 => pages.start = (pages.start / 64 + 1) * 64,
                rest => {
                    return Some(pages.start + rest.trailing_zeros() as usize).filter(|&at| at < pages.end);
                }
            }
        }
        None
    }
}

/// The numbers of the pages that a range touches.
pub(super) fn touching(range: Range<usize>) -> Range<usize> {
    range.start / PAGE..range.end.div_ceil(PAGE)
}

fn set(bits: &mut [u64], pages: Range<usize>, value: bool) {
    for page in pages.start..pages.end.min(bits.len() * 64) {
        let (word, bit) = (&mut bits[page / 64], 1 << (page % 64));
        *word = if value { *word | bit } else { *word & !bit };
    }
}
