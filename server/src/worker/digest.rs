//! The digest of a piece of memory, by which the worker knows whether a copy has that piece without reading it from the device.
//!
//! It is the hash NH of UMAC (RFC 4418), four times with a shifted key. The key is random, so two different pieces have the
//! same digest with a chance of 2^-128 at most. It is a plain sum, so a device computes it as easily as the worker does. Both
//! must, since a kernel may change a piece between its digest on the device and its read.

use std::sync::LazyLock;

use telecl_proto::limits::CHUNK_BYTES;

pub type Digest = [u64; 4];

pub const BLOCK_BYTES: usize = 16;

/// For programs that compute digests on a device.
pub const SOURCE: &str = include_str!("digest.cl");

pub static KEY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut key = vec![0; CHUNK_BYTES + 3 * BLOCK_BYTES];
    aws_lc_rs::rand::fill(&mut key).expect("the system has random numbers");
    key
});

/// That of a whole piece of zeros.
pub static BLANK: LazyLock<Digest> = LazyLock::new(|| digest(&vec![0; CHUNK_BYTES]));

/// A piece has up to [`CHUNK_BYTES`].
pub fn digest(piece: &[u8]) -> Digest {
    let ((blocks, rest), (keys, _)) = (piece.as_chunks(), KEY.as_chunks());
    let mut last = [0; BLOCK_BYTES];
    last[..rest.len()].copy_from_slice(rest);
    let sums = blocks.iter().zip(keys.windows(4)).fold([0; 4], add_block);
    if rest.is_empty() { sums } else { add_block(sums, (&last, &keys[blocks.len()..])) }
}

fn add_block(sums: Digest, (block, keys): (&[u8; BLOCK_BYTES], &[[u8; BLOCK_BYTES]])) -> Digest {
    let word = |bytes: &[u8; BLOCK_BYTES], index: usize| u32::from_ne_bytes(bytes.as_chunks().0[index]);
    std::array::from_fn(|shift| {
        let keyed = |index| u64::from(word(block, index).wrapping_add(word(&keys[shift], index)));
        sums[shift].wrapping_add(keyed(0) * keyed(1)).wrapping_add(keyed(2) * keyed(3))
    })
}

/// Reads the digests that a device has written.
pub fn decode(bytes: &[u8]) -> Vec<Digest> {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    words.as_chunks().0.to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_bit_or_two_swapped_blocks_change_the_digest() {
        for len in [33, 48, 1000, CHUNK_BYTES] {
            let mut piece: Vec<u8> = (0..len).map(|index| (index / BLOCK_BYTES) as u8).collect();
            let before = digest(&piece);
            for at in (0..len).step_by(len / 33).chain([len - 1]) {
                piece[at] ^= 1 << (at % 8);
                assert_ne!(digest(&piece), before, "byte {at} of {len}");
                piece[at] ^= 1 << (at % 8);
            }
            piece[..2 * BLOCK_BYTES].rotate_left(BLOCK_BYTES);
            assert_ne!(digest(&piece), before);
        }
    }
}
