//! The encoding of `Patch.lines`.

use bytes::Buf;
use opencl_sys::CL_INVALID_VALUE;
use prost::encoding::{decode_varint, encode_varint};

use crate::ClResult;

/// Patches describe memory in cache lines of this size.
pub const LINE: usize = 64;

/// Makes a patch from lines in ascending order.
pub struct PatchWriter {
    pub lines: Vec<u8>,
    /// Where the last line that was appended has ended.
    next: usize,
}

impl PatchWriter {
    pub fn new(offset: usize) -> Self {
        Self { lines: Vec::new(), next: offset }
    }

    /// Appends the bytes in which the line at `at` differs from the start of `known`, and copies it there.
    #[inline]
    pub fn add(&mut self, at: usize, line: &[u8; LINE], known: &mut [u8]) {
        let (known, out) = (&mut known[..LINE], &mut self.lines);
        let words = |bytes: &[u8], index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let mask = (0..LINE / 8).fold(0, |mask, index| {
            mask | nonzero_bytes(words(line, index) ^ words(known, index)) << (8 * index)
        });
        if mask == 0 {
            return;
        }
        known.copy_from_slice(line);
        let skipped = (at - std::mem::replace(&mut self.next, at + LINE)) / LINE;
        encode_varint(2 * skipped as u64 + u64::from(mask == u64::MAX), out);
        if mask == u64::MAX {
            out.extend_from_slice(line);
        } else {
            out.extend_from_slice(&mask.to_le_bytes());
            out.extend(set_bits(mask).map(|byte| line[byte]));
        }
    }
}

/// The offset, the mask and the changed bytes of each line of a patch. The caller stops at the first error.
pub fn changed_lines(mut at: usize, mut lines: &[u8]) -> impl Iterator<Item = ClResult<(usize, u64, &[u8])>> {
    let mut next = move || {
        if lines.is_empty() {
            return Ok(None);
        }
        let head = decode_varint(&mut lines).map_err(|_| CL_INVALID_VALUE)?;
        let mask =
            if head % 2 == 1 { u64::MAX } else { lines.try_get_u64_le().map_err(|_| CL_INVALID_VALUE)? };
        let line = at.saturating_add(((head / 2) as usize).saturating_mul(LINE));
        at = line.saturating_add(LINE);
        Ok(Some((line, mask, lines.split_off(..mask.count_ones() as usize).ok_or(CL_INVALID_VALUE)?)))
    };
    std::iter::from_fn(move || next().transpose())
}

/// One bit for each byte of `word` that is not 0.
fn nonzero_bytes(word: u64) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let tops = (((word & LOW) + LOW) | word) & !LOW;
    tops.wrapping_mul(0x0002_0408_1020_4081) >> 56
}

/// The places in its line of the bytes that a mask names.
pub fn set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    (0..mask.count_ones()).map(move |_| {
        let lowest = mask.trailing_zeros();
        mask &= mask - 1;
        lowest as usize
    })
}
