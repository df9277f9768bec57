//! Puts changed memory in the form in which it travels: as it is, compressed, or as the hashes of chunks that the new
//! worker has in its cache. For those it must be cut as a client cuts its uploads.

use bytes::{Bytes, BytesMut};
use rustc_hash::FxHashSet;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::v1::{CacheListing, Contents, Id};
use telecl_proto::{compressed, content};

use super::contents::Change;
use crate::worker::bulk::ContentCache;

/// After this many chunks of an object in a row that are not cached, so many of its pieces go without being hashed.
const MOST_MISSES: usize = 12;
const SKIPPED_PIECES: usize = 64;

/// The most chunks that one part may take from the cache.
pub const CACHED_IN_A_PART: usize = 64;

#[derive(Default)]
pub struct Packer {
    compresses: bool,
    cached: FxHashSet<u64>,
    /// The object of the latest change, and the bytes of it from `offset` on that have yet to be cut.
    object: Id,
    offset: usize,
    uncut: BytesMut,
    misses: usize,
    to_skip: usize,
}

impl Packer {
    pub fn new(compresses: bool, cached: Option<CacheListing>) -> Self {
        Self { compresses, cached: cached.into_iter().flat_map(|it| it.keys).collect(), ..Self::default() }
    }

    /// It may keep some bytes back, until the next change or `flush`.
    pub fn add(&mut self, Change { object, offset, data, is_linear }: Change, out: &mut Vec<Contents>) {
        let is_next = (object, offset) == (self.object, self.offset + self.uncut.len());
        if !is_next || data.is_empty() || self.to_skip > 0 {
            self.flush(out);
            self.offset = offset;
        }
        if std::mem::replace(&mut self.object, object) != object {
            (self.misses, self.to_skip) = (0, 0);
        }
        if data.is_empty() || self.cached.is_empty() || self.to_skip > 0 {
            self.to_skip = self.to_skip.saturating_sub(1);
            return out.push(self.with_data(data));
        }
        self.uncut.extend_from_slice(&data);
        while self.uncut.len() > CHUNK_BYTES {
            out.push(self.cut(content::first_cut(&self.uncut)));
        }
        if !is_linear {
            self.flush(out);
        }
    }

    pub fn flush(&mut self, out: &mut Vec<Contents>) {
        if !self.uncut.is_empty() {
            out.push(self.cut(self.uncut.len()));
        }
    }

    fn cut(&mut self, len: usize) -> Contents {
        let data = self.uncut.split_to(len).freeze();
        let hash = content::hash(&data);
        if self.cached.contains(&content::key(&hash)) {
            (self.misses, self.to_skip) = (0, 0);
            return Contents { content_hash: hash.to_vec().into(), ..self.next(len) };
        }
        self.misses += 1;
        if self.misses >= MOST_MISSES {
            (self.misses, self.to_skip) = (0, SKIPPED_PIECES);
        }
        self.with_data(data)
    }

    fn with_data(&mut self, data: Bytes) -> Contents {
        let len = data.len();
        let block = self.compresses.then(|| compressed::compress_block(&data).block);
        let (data, expanded_bytes) =
            block.filter(|block| block.len() < len).map_or((data, 0), |block| (block, len as u32));
        Contents { data, expanded_bytes, ..self.next(len) }
    }

    /// Says where the next `len` bytes go.
    fn next(&mut self, len: usize) -> Contents {
        self.offset += len;
        Contents { object: Some(self.object), offset: (self.offset - len) as u64, ..Contents::default() }
    }
}

/// Gives its data to each chunk that has come as a hash. Returns whether the cache had them all.
pub fn fill_from_cache(all: &mut [Contents], cache: &dyn ContentCache) -> bool {
    let fill = |(count, contents): (usize, &mut Contents)| {
        let hash = std::mem::take(&mut contents.content_hash)[..].try_into().ok();
        let data = hash.filter(|_| count < CACHED_IN_A_PART).and_then(|hash| cache.get(&hash));
        data.map(|data| contents.data = data).is_some()
    };
    all.iter_mut().filter(|contents| !contents.content_hash.is_empty()).enumerate().all(fill)
}

#[cfg(test)]
mod tests {
    use rustc_hash::FxHashMap;
    use telecl_proto::content::ContentHash;

    use super::*;

    const OBJECT: Id = Id { high: 1, low: 2 };

    struct Cache(FxHashMap<ContentHash, Bytes>);

    impl ContentCache for Cache {
        fn get(&self, hash: &ContentHash) -> Option<Bytes> {
            self.0.get(hash).cloned()
        }

        fn put(&self, _: ContentHash, _: Bytes) {}
    }

    fn noise(seed: u64, len: usize) -> Vec<u8> {
        (0u64..)
            .flat_map(|index| content::hash(&[seed, index].map(u64::to_le_bytes).concat()))
            .take(len)
            .collect()
    }

    /// What a client's upload leaves there.
    fn cache_of(mut upload: &[u8]) -> Cache {
        let mut chunks = FxHashMap::default();
        while !upload.is_empty() {
            let len = if upload.len() > CHUNK_BYTES { content::first_cut(upload) } else { upload.len() };
            let chunk = upload.split_off(..len).unwrap();
            chunks.insert(content::hash(chunk), Bytes::copy_from_slice(chunk));
        }
        Cache(chunks)
    }

    #[test]
    fn memory_arrives_whole_and_what_is_cached_does_not_travel() {
        for seed in 0..12 {
            let (upload, before) = (noise(seed, (6 << 20) + seed as usize), 70_001 * seed as usize);
            let (cache, zeros) = (cache_of(&upload), vec![0; 2 * CHUNK_BYTES]);
            let memory = [noise(!seed, before), upload, zeros, noise(seed + 99, 4 << 20)].concat();
            let keys = cache.0.keys().map(content::key).collect();
            let (mut packer, mut all) = (Packer::new(false, Some(CacheListing { keys })), Vec::new());
            for (offset, piece) in (0..).step_by(CHUNK_BYTES).zip(memory.chunks(CHUNK_BYTES)) {
                let data =
                    if piece.iter().all(|&byte| byte == 0) { Bytes::new() } else { piece.to_vec().into() };
                packer.add(Change { object: OBJECT, offset, data, is_linear: true }, &mut all);
            }
            packer.flush(&mut all);
            let sent: usize = all.iter().map(|contents| contents.data.len()).sum();
            assert!(sent < before + (5 << 20) + CHUNK_BYTES, "seed {seed}: {sent} bytes");
            let mut arrived = vec![1; memory.len()];
            for part in all.chunks_mut(CACHED_IN_A_PART) {
                assert!(fill_from_cache(part, &cache));
                for Contents { offset, data, .. } in part {
                    let data = if data.is_empty() { &[0; CHUNK_BYTES][..] } else { data };
                    arrived[*offset as usize..][..data.len()].copy_from_slice(data);
                }
            }
            assert!(arrived == memory, "seed {seed}");
        }
    }
}
