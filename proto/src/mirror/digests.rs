//! Finding changed pages by their digests. Each side keeps its own, of what the client's copy held
//! when the page last travelled.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::runs::{self, Runs};
use super::suspects::{Suspects, touching};
use super::{PAGE, Watch};
use crate::limits::CHUNK_BYTES;

/// The page has never travelled, so the client's copy is all zeros.
const PRISTINE: u128 = 0;
const UNKNOWN: u128 = 1;

/// For one stretch of memory, whose offsets all methods take.
pub struct Digests {
    size: usize,
    state: Mutex<State>,
}

struct State {
    /// A digest covers the part of its page that travelled, and says which part that was.
    by_page: Vec<u128>,
    suspects: Suspects,
    changed_bytes: usize,
}

impl Digests {
    /// With a `watch`, the watched memory is all zeros as yet.
    pub fn new(size: usize, watch: Option<Watch>) -> Arc<Self> {
        let state = State {
            by_page: vec![PRISTINE; size.div_ceil(PAGE)],
            suspects: Suspects::new(size, watch),
            changed_bytes: 0,
        };
        Arc::new(Self { size, state: state.into() })
    }

    /// Whether a [`Sieve`] must not be made until the writes that it is to find have been done.
    pub fn is_watched(&self) -> bool {
        self.state.lock().suspects.is_watched()
    }

    /// Whether sieves have found most of the memory changed, so that they were not worth their cost.
    pub fn has_mostly_changed(&self) -> bool {
        self.state.lock().changed_bytes > self.size / 4 * 3
    }

    /// Notes that these bytes have come from the other side.
    pub fn record(&self, offset: usize, bytes: &[u8]) {
        let digests: Vec<_> = clips(offset, bytes).map(|(at, clip)| digest(at, clip)).collect();
        let mut state = self.state.lock();
        state.suspects.note_moved(bytes.len());
        state.by_page[offset / PAGE..][..digests.len()].copy_from_slice(&digests);
    }

    /// Has all of this range travel next time.
    pub fn forget(&self, range: Range<usize>) {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let mut state = self.state.lock();
        state.by_page[touching(range.clone())].fill(UNKNOWN);
        state.suspects.add(range);
    }
}

/// Picks the changed pages out of one transfer, on any number of threads. Offsets are into the transfer.
pub struct Sieve {
    digests: Arc<Digests>,
    range: Range<usize>,
    suspects: Runs,
    /// Digests by page, which count only once the other side is sure to have the bytes.
    found: Mutex<Vec<(usize, u128)>>,
}

impl Sieve {
    /// `range` is within the digests' memory.
    pub fn new(digests: Arc<Digests>, range: Range<usize>) -> Self {
        let (mut state, mut suspects, mut from) = (digests.state.lock(), Runs::new(), range.start);
        state.suspects.look(range.clone());
        while let Some(run) = state.suspects.first_in(from..range.end) {
            from = run.end;
            suspects.push(run.start - range.start..run.end - range.start);
        }
        drop(state);
        Self { digests, range, suspects, found: Mutex::default() }
    }

    /// The parts that may have changed.
    pub fn suspects(&self) -> &[Range<usize>] {
        &self.suspects
    }

    /// The next part to compare, from `offset` on. It fits a chunk, and ends where a page does.
    pub fn piece_from(&self, offset: usize) -> Option<Range<usize>> {
        let rest = &self.suspects[self.suspects.partition_point(|run| run.end <= offset)..];
        let start = rest.first()?.start.max(offset);
        let limit = start + CHUNK_BYTES - (self.range.start + start) % PAGE;
        let last = &rest[rest.partition_point(|run| run.start < limit) - 1];
        Some(start..last.end.min(limit))
    }

    /// The changed runs of a piece's `bytes`, as offsets into those.
    pub fn changes(&self, offset: usize, bytes: &[u8]) -> Runs {
        let (start, mut changed) = (self.range.start + offset, Runs::new());
        let known = self.digests.state.lock().by_page[touching(start..start + bytes.len())].to_vec();
        let mut found = Vec::new();
        for ((at, clip), known) in clips(start, bytes).zip(known) {
            if known == PRISTINE && clip == &[0; PAGE][..clip.len()] {
                continue;
            }
            let digest = digest(at, clip);
            if digest != known {
                found.push((at / PAGE, digest));
                runs::push(&mut changed, at - start..at - start + clip.len());
            }
        }
        if !found.is_empty() {
            let mut state = self.digests.state.lock();
            state.suspects.note_moved(runs::bytes(&changed));
            state.changed_bytes += runs::bytes(&changed);
            found.iter().for_each(|&(page, _)| state.by_page[page] = UNKNOWN);
            self.found.lock().extend(found);
        }
        changed
    }

    /// Counts the changes found so far as sent. Until then, another transfer sends them too.
    pub fn commit(&self) {
        let found = std::mem::take(&mut *self.found.lock());
        let mut state = self.digests.state.lock();
        found.into_iter().for_each(|(page, digest)| state.by_page[page] = digest);
    }

    /// Says that its suspects need no second look until they are written again.
    pub fn acquit(&self) {
        let mut state = self.digests.state.lock();
        for run in &self.suspects {
            state.suspects.clear(self.range.start + run.start..self.range.start + run.end);
        }
    }
}

/// Cuts bytes that start at `offset` where pages end, and gives each part's offset.
fn clips(offset: usize, bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let (head, rest) = bytes.split_at((offset.next_multiple_of(PAGE) - offset).min(bytes.len()));
    let whole = rest.chunks(PAGE).zip((offset + head.len()..).step_by(PAGE)).map(|(clip, at)| (at, clip));
    (!head.is_empty()).then_some((offset, head)).into_iter().chain(whole)
}

/// Keyed at random, so that no data collides in every run.
fn digest(offset: usize, clip: &[u8]) -> u128 {
    static SECRET: LazyLock<Vec<u8>> =
        LazyLock::new(|| (0..12).flat_map(|_| uuid::Uuid::new_v4().into_bytes()).collect());
    let digest = XxHash3_128::oneshot_with_secret(&SECRET, clip).expect("the secret is long enough");
    (digest ^ (offset % PAGE) as u128).max(UNKNOWN + 1)
}
