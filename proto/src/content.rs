//! How data is cut into chunks, and the name under which a worker caches a chunk's data.

use fastcdc::v2020::FastCDC;

use crate::limits::CHUNK_BYTES;

/// A BLAKE3 hash. It is cryptographic, so bytes that have the right hash are the right bytes.
pub type ContentHash = [u8; 32];

pub fn hash(data: &[u8]) -> ContentHash {
    blake3::hash(data).into()
}

/// What stands for a hash in a `CacheListing`.
pub fn key(hash: &ContentHash) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

/// The length of the first chunk of data that goes on for more than [`CHUNK_BYTES`], of which `start` has at least so
/// many. The bytes decide it, so data that has only moved gives the same chunks again.
pub fn first_cut(start: &[u8]) -> usize {
    FastCDC::new(start, CHUNK_BYTES / 4, CHUNK_BYTES / 2, CHUNK_BYTES).cut(0, CHUNK_BYTES).1
}
