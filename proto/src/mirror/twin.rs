//! Finding changed bytes against a second copy, which holds what the other side is known to have.
//!
//! The memory's owner may be writing to it meanwhile. So each line of it is read once, the twin gets
//! exactly what was sent, and a patch writes no byte but its own.

use std::ops::Range;
use std::sync::Arc;

use bytes::Buf;
use opencl_sys::CL_INVALID_VALUE;
use parking_lot::Mutex;
use prost::encoding::{decode_varint, encode_varint};

use super::suspects::Suspects;
use super::{Owner, PAGE, Watch};
use crate::limits::CHUNK_BYTES;
use crate::{ClResult, ensure};

const LINE: usize = 64;
type Line = [u8; LINE];

/// The most that one patch compares, so that others get their turn at the lock.
const STRIDE: usize = 4 << 20;

pub struct Twin {
    address: usize,
    size: usize,
    state: Mutex<State>,
    _owner: Owner,
}

struct State {
    /// Its pages cost nothing until they are written.
    copy: memmap2::MmapMut,
    suspects: Suspects,
}

impl Twin {
    /// # Safety
    /// `memory` is whole lines of 64 bytes that can be read and written for as long as `owner` lives. They are all zeros as yet.
    pub unsafe fn new(
        memory: Range<usize>,
        owner: Owner,
        watch: Option<Watch>,
    ) -> std::io::Result<Arc<Self>> {
        let size = memory.len();
        let copy = memmap2::MmapOptions::new().len(size).no_reserve_swap().map_anon()?;
        let state = State { copy, suspects: Suspects::new(size, watch) }.into();
        Ok(Arc::new(Self { address: memory.start, size, state, _owner: owner }))
    }

    /// Starts a search for changes at these offsets, and returns the range to give to `next_patch`.
    pub fn look(&self, range: Range<usize>) -> Range<usize> {
        let range =
            (range.start / LINE * LINE).min(self.size)..range.end.min(self.size).next_multiple_of(LINE);
        self.state.lock().suspects.look(range.clone());
        range
    }

    /// Compares the start of `rest` and takes that off it. If anything changed, `send` gets the patch's
    /// offset and lines. It runs under the twin's lock, so patches leave in the order of their making.
    pub fn next_patch<T>(
        &self,
        rest: &mut Range<usize>,
        send: impl FnOnce(usize, Vec<u8>) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let State { copy, suspects } = &mut *state;
        let (offset, mut lines, mut compared) = (rest.start, Vec::new(), 0);
        let mut next = offset;
        while compared < STRIDE && lines.len() < CHUNK_BYTES {
            let Some(run) = suspects.first_in(rest.start..rest.end.min(rest.start + STRIDE)) else {
                rest.start = rest.end.min((rest.start + STRIDE) / PAGE * PAGE);
                if rest.start >= rest.end {
                    break;
                }
                continue;
            };
            let run = run.start..run.end.min(run.start / PAGE * PAGE + CHUNK_BYTES);
            suspects.clear(run.clone());
            for start in run.clone().step_by(PAGE) {
                let part = start..run.end.min(start + PAGE);
                if self.differs(part.clone(), copy) {
                    part.step_by(LINE).for_each(|at| self.encode_line(at, copy, &mut next, &mut lines));
                }
            }
            (rest.start, compared) = (run.end, compared + run.len());
        }
        suspects.note_moved(lines.len());
        (!lines.is_empty()).then(|| send(offset, lines))
    }

    fn differs(&self, range: Range<usize>, copy: &[u8]) -> bool {
        let known = &copy[range.clone()];
        // SAFETY: the copy has the memory's size, so the range is inside that too.
        unsafe { libc::memcmp((self.address + range.start) as _, known.as_ptr().cast(), known.len()) != 0 }
    }

    /// Appends the line at `at` if it has changed. `next` is where the last one appended ended.
    fn encode_line(&self, at: usize, copy: &mut [u8], next: &mut usize, out: &mut Vec<u8>) {
        let known = &mut copy[at..at + LINE];
        // SAFETY: as for `differs`. The line is aligned, since the memory is.
        let words = unsafe { ((self.address + at) as *const [u64; LINE / 8]).read_volatile() };
        let (mut line, mut mask): (Line, u64) = ([0; LINE], 0);
        for (index, word) in words.into_iter().enumerate() {
            let old = u64::from_le_bytes(std::array::from_fn(|byte| known[8 * index + byte]));
            mask |= nonzero_bytes(word ^ old) << (8 * index);
            line[8 * index..][..8].copy_from_slice(&word.to_le_bytes());
        }
        if mask == 0 {
            return;
        }
        known.copy_from_slice(&line);
        let skipped = (at - std::mem::replace(next, at + LINE)) / LINE;
        encode_varint(2 * skipped as u64 + u64::from(mask == u64::MAX), out);
        if mask == u64::MAX {
            out.extend_from_slice(&line);
        } else {
            out.extend_from_slice(&mask.to_le_bytes());
            out.extend(set_bits(mask).map(|byte| line[byte]));
        }
    }

    /// Writes the other side's changes. A malformed patch writes nothing outside the memory.
    pub fn apply(&self, mut at: usize, mut lines: &[u8]) -> ClResult {
        let mut state = self.state.lock();
        state.suspects.note_moved(lines.len());
        while !lines.is_empty() {
            let head = decode_varint(&mut lines).map_err(|_| CL_INVALID_VALUE)?;
            let mask = if head % 2 == 1 {
                u64::MAX
            } else {
                lines.try_get_u64_le().map_err(|_| CL_INVALID_VALUE)?
            };
            at = at.saturating_add(((head / 2) as usize).saturating_mul(LINE));
            ensure(at <= self.size - LINE, CL_INVALID_VALUE)?;
            let bytes = lines.split_off(..mask.count_ones() as usize).ok_or(CL_INVALID_VALUE)?;
            let (known, line) = (&mut state.copy[at..at + LINE], (self.address + at) as *mut u8);
            if mask == u64::MAX {
                known.copy_from_slice(bytes);
                // SAFETY: the line is inside the memory.
                unsafe { line.copy_from_nonoverlapping(bytes.as_ptr(), LINE) };
            } else {
                for (index, &byte) in set_bits(mask).zip(bytes) {
                    known[index] = byte;
                    // SAFETY: as above. Volatile, so that the stores are not widened over their neighbours.
                    unsafe { line.add(index).write_volatile(byte) };
                }
            }
            at += LINE;
        }
        Ok(())
    }
}

/// One bit for each byte of `word` that is not 0.
fn nonzero_bytes(word: u64) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let tops = (((word & LOW) + LOW) | word) & !LOW;
    tops.wrapping_mul(0x0002_0408_1020_4081) >> 56
}

fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    (0..mask.count_ones()).map(move |_| {
        let lowest = mask.trailing_zeros();
        mask &= mask - 1;
        lowest as usize
    })
}
