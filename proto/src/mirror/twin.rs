//! Finding changed bytes against a second copy, which holds what the other side is known to have.
//!
//! The program or a device may be writing to the memory meanwhile. So each cache line is read only once, the
//! copy gets exactly the bytes that were sent, and applying a patch writes only the bytes that the patch names.

use std::ops::Range;
use std::sync::Arc;

use opencl_sys::CL_INVALID_VALUE;
use parking_lot::Mutex;

use super::PAGE;
use super::dirty_pages::DirtyPages;
use super::patch::{LINE, PatchWriter, changed_lines, set_bits};
use super::watch::{Owner, Watch};
use crate::extent::range_within;
use crate::limits::CHUNK_BYTES;
use crate::raw::RawBytesMut;
use crate::sys::memory::{MmapMut, map_zeroed};
use crate::{ClResult, ensure};

/// The most bytes that are compared for one patch, so that other threads do not wait long for the lock.
const STRIDE: usize = 4 << 20;

/// A range of memory, and a copy of what the other side has of it.
pub struct Twin {
    address: usize,
    size: usize,
    state: Mutex<State>,
    _owner: Owner,
}

struct State {
    /// The pages of the copy cost nothing until they are written.
    copy: MmapMut,
    dirty: DirtyPages,
}

impl Twin {
    /// The memory must still be all zeros, as the copy is.
    ///
    /// # Safety
    /// `memory` starts and ends at multiples of 64. It can be read and written for as long as `owner` lives, and no
    /// reference covers it during a call of any method.
    pub unsafe fn new(
        memory: Range<usize>,
        owner: Owner,
        watch: Option<Watch>,
    ) -> std::io::Result<Arc<Self>> {
        let size = memory.len();
        let copy = map_zeroed(size)?;
        let state = State { copy, dirty: DirtyPages::new(size, watch) }.into();
        Ok(Arc::new(Self { address: memory.start, size, state, _owner: owner }))
    }

    /// Starts a search for changes at these offsets, and returns the range to give to `next_patch`.
    pub fn look(&self, range: Range<usize>) -> Range<usize> {
        let range =
            (range.start / LINE * LINE).min(self.size)..range.end.min(self.size).next_multiple_of(LINE);
        self.state.lock().dirty.look(range.clone());
        range
    }

    /// Compares the first part of `rest`, which came from `look`, and removes that part from it. If anything has
    /// changed, `send` gets the patch's offset and lines. `send` runs under the twin's lock, so that patches are
    /// sent in the order in which they were made.
    pub fn next_patch<T>(
        &self,
        rest: &mut Range<usize>,
        send: impl FnOnce(usize, Vec<u8>) -> T,
    ) -> Option<T> {
        assert!(
            Range::is_empty(rest) || rest.start.is_multiple_of(LINE),
            "the range did not come from `look`"
        );
        let mut state = self.state.lock();
        let State { copy, dirty } = &mut *state;
        let (offset, mut patch, mut compared) = (rest.start, PatchWriter::new(rest.start), 0);
        while compared < STRIDE && patch.lines.len() < CHUNK_BYTES {
            let Some(run) = dirty.first_in(rest.start..rest.end.min(rest.start + STRIDE)) else {
                rest.start = rest.end.min((rest.start + STRIDE) / PAGE * PAGE);
                if rest.start >= rest.end {
                    break;
                }
                continue;
            };
            let run = run.start..run.end.min(run.start / PAGE * PAGE + CHUNK_BYTES);
            dirty.clear(run.clone());
            for start in run.clone().step_by(PAGE) {
                let part = start..run.end.min(start + PAGE);
                if !self.memory().as_bytes().slice(part.clone()).equals(copy[part.clone()].into()) {
                    part.step_by(LINE).for_each(|at| patch.add(at, &self.read_line(at), &mut copy[at..]));
                }
            }
            (rest.start, compared) = (run.end, compared + run.len());
        }
        dirty.note_moved(patch.lines.len());
        (!patch.lines.is_empty()).then(|| send(offset, patch.lines))
    }

    fn memory(&self) -> RawBytesMut<'_> {
        // SAFETY: the caller of `new` has promised this, and the twin holds the owner.
        unsafe { RawBytesMut::new(self.address as _, self.size) }
    }

    /// Reads the line at `at`, which is a multiple of its size inside the memory.
    fn read_line(&self, at: usize) -> [u8; LINE] {
        assert!(at.is_multiple_of(LINE) && at < self.size, "the line is not one of the memory's");
        // SAFETY: the line is inside the memory. It is aligned, since the memory is.
        let words = unsafe { ((self.address + at) as *const [u64; LINE / 8]).read_volatile() };
        let mut line = [0; LINE];
        line.as_chunks_mut().0.copy_from_slice(&words.map(u64::to_le_bytes));
        line
    }

    /// Puts bytes that the other side has too into the memory and the copy.
    pub fn overwrite(&self, at: usize, bytes: &[u8]) -> ClResult {
        let range = range_within(at, bytes.len(), self.size)?;
        self.state.lock().copy[range.clone()].copy_from_slice(bytes);
        self.memory().slice(range).copy_from(bytes.into());
        Ok(())
    }

    /// Writes a patch from the other side into the memory and the copy. A malformed patch writes nothing outside the memory.
    pub fn apply(&self, offset: usize, lines: &[u8]) -> ClResult {
        let mut state = self.state.lock();
        state.dirty.note_moved(lines.len());
        for line in changed_lines(offset, lines) {
            let (at, mask, bytes) = line?;
            ensure(at <= self.size - LINE, CL_INVALID_VALUE)?;
            let (known, line) = (&mut state.copy[at..at + LINE], (self.address + at) as *mut u8);
            if mask == u64::MAX {
                known.copy_from_slice(bytes);
                self.memory().slice(at..at + LINE).copy_from(bytes.into());
            } else {
                for (index, &byte) in set_bits(mask).zip(bytes) {
                    known[index] = byte;
                    // SAFETY: the line is inside the copy, and so inside the memory. The store is volatile, so
                    // that the compiler does not widen it over neighbouring bytes.
                    unsafe { line.wrapping_add(index).write_volatile(byte) };
                }
            }
        }
        Ok(())
    }
}
