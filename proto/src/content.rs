//! The name under which a worker caches a chunk's data.

/// A BLAKE3 hash. It is cryptographic, so bytes that have the right hash are the right bytes.
pub type ContentHash = [u8; 32];

pub fn hash(data: &[u8]) -> ContentHash {
    blake3::hash(data).into()
}
