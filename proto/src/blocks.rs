//! Finding which blocks of a piece of memory differ between two servers, by their digests.

use std::ops::Range;

use bytes::Bytes;
use twox_hash::XxHash3_128;

use crate::extent::{Extent, Piece};
use crate::mirror::runs::{self, Runs};
use crate::raw::RawBytes;

const BLOCK_BYTES: usize = 16 << 10;
const DIGEST_BYTES: usize = 16;

fn blocks(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(BLOCK_BYTES).map(move |start| start..len.min(start + BLOCK_BYTES))
}

/// The size of the digests of so many bytes.
pub fn digest_bytes(len: usize) -> usize {
    len.div_ceil(BLOCK_BYTES) * DIGEST_BYTES
}

pub fn digests(bytes: RawBytes<'_>) -> Bytes {
    let (mut copy, mut all) = ([0; BLOCK_BYTES], Vec::with_capacity(digest_bytes(bytes.len())));
    for block in blocks(bytes.len()) {
        let copy = &mut copy[..block.len()];
        bytes.slice(block).copy_to(copy);
        all.extend(XxHash3_128::oneshot(copy).to_le_bytes());
    }
    all.into()
}

/// The ranges of a piece's packed bytes that must travel, given both sides' digests of it. Only a plain range of bytes
/// can be written in part.
pub fn changes(extent: Extent, ours: &[u8], theirs: &[u8]) -> Runs {
    let mut changed = Runs::new();
    for (block, start) in blocks(extent.bytes()).zip((0..).step_by(DIGEST_BYTES)) {
        let [ours, theirs] = [ours, theirs].map(|digests| digests.get(start..start + DIGEST_BYTES));
        if ours.is_none() || ours != theirs {
            runs::push(&mut changed, if extent.is_linear() { block } else { 0..extent.bytes() });
        }
    }
    changed
}

/// The part of a piece that one of its `changes` covers.
pub fn part(extent: Extent, bytes: Range<usize>) -> crate::ClResult<Piece> {
    if bytes == (0..extent.bytes()) { Ok(extent.whole()) } else { extent.slice(bytes) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn the_changes_are_the_blocks_that_differ(len in 1..5 * BLOCK_BYTES, flips: Vec<prop::sample::Index>) {
            let (old, mut new) = (vec![0; len], vec![0; len]);
            flips.iter().take(3).for_each(|flip| new[flip.index(len)] = 1);
            let [ours, theirs] = [&old, &new].map(|bytes| digests(RawBytes::from(&bytes[..])));
            prop_assert_eq!(ours.len(), digest_bytes(len));
            let changed = changes(Extent::linear(len).unwrap(), &ours, &theirs);
            for block in blocks(len) {
                let travels = changed.iter().any(|run| run.start <= block.start && block.end <= run.end);
                prop_assert_eq!(travels, old[block.clone()] != new[block]);
            }
        }
    }
}
