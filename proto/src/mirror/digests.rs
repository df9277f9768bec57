//! Finding changed pages by their digests. Each side keeps its own digests, which describe what the
//! client's copy of each page held when that page was last sent in either direction.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::PAGE;
use super::dirty_pages::{DirtyPages, touching};
use super::runs::{self, Runs};
use super::watch::Watch;
use crate::limits::CHUNK_BYTES;
use crate::raw::RawBytes;

/// Stands for the digest of a page that has never been sent, so that the client's copy is all zeros.
const PRISTINE: u128 = 0;
/// Stands for the digest of a page that must be sent whatever it holds.
const UNKNOWN: u128 = 1;

/// The digests of one range of memory. All methods take offsets into that range.
pub struct Digests {
    size: usize,
    state: Mutex<State>,
}

struct State {
    /// A digest covers the part of its page that was sent, and depends on where in the page that part starts.
    by_page: Vec<u128>,
    dirty: DirtyPages,
    changed_bytes: usize,
}

impl Digests {
    /// If there is a `watch`, the watched memory must still be all zeros.
    pub fn new(size: usize, watch: Option<Watch>) -> Arc<Self> {
        let state = State {
            by_page: vec![PRISTINE; size.div_ceil(PAGE)],
            dirty: DirtyPages::new(size, watch),
            changed_bytes: 0,
        };
        Arc::new(Self { size, state: state.into() })
    }

    /// Whether the kernel reports the written pages. If so, a [`PageDiff`] finds only writes made before it was.
    pub fn is_watched(&self) -> bool {
        self.state.lock().dirty.is_watched()
    }

    /// Whether diffs have found most of the memory changed, so that they were not worth their cost.
    pub fn has_mostly_changed(&self) -> bool {
        self.state.lock().changed_bytes > self.size / 4 * 3
    }

    /// Notes that these bytes have come from the other side.
    pub fn record(&self, offset: usize, bytes: &[u8]) {
        self.record_any(offset, bytes);
    }

    /// Does what [`Self::record`] does, for bytes that others may be writing.
    pub fn record_from(&self, offset: usize, bytes: RawBytes<'_>) {
        self.record_any(offset, bytes);
    }

    fn record_any(&self, offset: usize, bytes: impl Source) {
        let mut digests = Vec::with_capacity(bytes.len() / PAGE + 2);
        bytes.for_each_fragment(offset, |at, fragment| digests.push(digest(at, fragment)));
        let mut state = self.state.lock();
        state.dirty.note_moved(bytes.len());
        state.by_page[offset / PAGE..][..digests.len()].copy_from_slice(&digests);
    }

    /// Makes the next transfer send all of this range.
    pub fn forget(&self, range: Range<usize>) {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let mut state = self.state.lock();
        state.by_page[touching(range.clone())].fill(UNKNOWN);
        state.dirty.add(range);
    }
}

/// Picks the changed pages out of one transfer, on any number of threads. Offsets are into the transfer.
pub struct PageDiff {
    digests: Arc<Digests>,
    range: Range<usize>,
    dirty: Runs,
    /// The number and new digest of each changed page. They take effect at `commit`.
    found: Mutex<Vec<(usize, u128)>>,
}

impl PageDiff {
    /// `range` is the transfer's place in the digests' memory.
    pub fn new(digests: Arc<Digests>, range: Range<usize>) -> Self {
        let (mut state, mut dirty, mut from) = (digests.state.lock(), Runs::new(), range.start);
        state.dirty.look(range.clone());
        while let Some(run) = state.dirty.first_in(from..range.end) {
            from = run.end;
            dirty.push(run.start - range.start..run.end - range.start);
        }
        drop(state);
        Self { digests, range, dirty, found: Mutex::default() }
    }

    /// The parts that may have changed.
    pub fn dirty(&self) -> &[Range<usize>] {
        &self.dirty
    }

    /// Returns the next part to compare, from `offset` on. It fits in a chunk, and never splits a page with the next.
    pub fn piece_from(&self, offset: usize) -> Option<Range<usize>> {
        let rest = &self.dirty[self.dirty.partition_point(|run| run.end <= offset)..];
        let start = rest.first()?.start.max(offset);
        let limit = start + CHUNK_BYTES - (self.range.start + start) % PAGE;
        let last = &rest[rest.partition_point(|run| run.start < limit) - 1];
        Some(start..last.end.min(limit))
    }

    /// Returns the changed runs of the piece at `offset`, as offsets into the piece's `bytes`.
    pub fn changes(&self, offset: usize, bytes: &[u8]) -> Runs {
        self.changes_in_any(offset, bytes)
    }

    /// Does what [`Self::changes`] does, for bytes that others may be writing.
    pub fn changes_in(&self, offset: usize, bytes: RawBytes<'_>) -> Runs {
        self.changes_in_any(offset, bytes)
    }

    fn changes_in_any(&self, offset: usize, bytes: impl Source) -> Runs {
        let (start, mut changed) = (self.range.start + offset, Runs::new());
        let known = self.digests.state.lock().by_page[touching(start..start + bytes.len())].to_vec();
        let mut found = Vec::new();
        bytes.for_each_fragment(start, |at, fragment| {
            let known = known[at / PAGE - start / PAGE];
            if known == PRISTINE && fragment == &[0; PAGE][..fragment.len()] {
                return;
            }
            let digest = digest(at, fragment);
            if digest != known {
                found.push((at / PAGE, digest));
                runs::push(&mut changed, at - start..at - start + fragment.len());
            }
        });
        if !found.is_empty() {
            let mut state = self.digests.state.lock();
            state.dirty.note_moved(runs::bytes(&changed));
            state.changed_bytes += runs::bytes(&changed);
            found.iter().for_each(|&(page, _)| state.by_page[page] = UNKNOWN);
            self.found.lock().extend(found);
        }
        changed
    }

    /// Counts the changes found so far as sent. Until this call, any other transfer sends them too.
    pub fn commit(&self) {
        let found = std::mem::take(&mut *self.found.lock());
        let mut state = self.digests.state.lock();
        found.into_iter().for_each(|(page, digest)| state.by_page[page] = digest);
    }

    /// Marks this diff's dirty pages as clean, so that they are not compared again until they are next written.
    pub fn mark_clean(&self) {
        let mut state = self.digests.state.lock();
        for run in &self.dirty {
            state.dirty.clear(self.range.start + run.start..self.range.start + run.end);
        }
    }

    #[doc(hidden)]
    pub fn suspects(&self) -> &[Range<usize>] {
        self.dirty()
    }

    #[doc(hidden)]
    pub fn acquit(&self) {
        self.mark_clean();
    }
}

/// Bytes to be hashed.
trait Source: Copy {
    fn len(self) -> usize;

    /// Cuts the bytes, which start at `offset`, where pages end. `visit` gets each fragment with its offset.
    fn for_each_fragment(self, offset: usize, visit: impl FnMut(usize, &[u8]));
}

impl Source for &[u8] {
    fn len(self) -> usize {
        <[u8]>::len(self)
    }

    fn for_each_fragment(self, offset: usize, mut visit: impl FnMut(usize, &[u8])) {
        fragments(offset, self.len()).for_each(|fragment| visit(offset + fragment.start, &self[fragment]));
    }
}

/// The hash takes a slice, so each fragment is copied first. That costs little, since the copy stays in the CPU's cache.
impl Source for RawBytes<'_> {
    fn len(self) -> usize {
        RawBytes::len(self)
    }

    fn for_each_fragment(self, offset: usize, mut visit: impl FnMut(usize, &[u8])) {
        #[repr(align(64))]
        struct Aligned([u8; PAGE]);
        let mut page = Aligned([0; PAGE]);
        for fragment in fragments(offset, self.len()) {
            let copy = &mut page.0[..fragment.len()];
            self.slice(fragment.clone()).copy_to(copy);
            visit(offset + fragment.start, copy);
        }
    }
}

/// Cuts `0..len` wherever `offset` plus the position is a multiple of the page size.
fn fragments(offset: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
    let pages = touching(offset..offset + len).filter(move |_| len > 0);
    pages.map(move |page| (page * PAGE).saturating_sub(offset)..len.min((page + 1) * PAGE - offset))
}

/// The hash has a random key, so that no two contents collide in every run of a program.
fn digest(offset: usize, fragment: &[u8]) -> u128 {
    static SECRET: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..12).flat_map(|_| crate::sys::random_uuid().into_bytes()).collect());
    let digest = XxHash3_128::oneshot_with_secret(&SECRET, fragment).expect("the secret is long enough");
    (digest ^ (offset % PAGE) as u128).max(UNKNOWN + 1)
}
