//! Whether a chunk first goes as only its hash, in the hope that the worker's cache has its data.
//!
//! If the cache lacks the data, that costs a round trip. So a new chunk goes with its data while the cache has lately
//! had nothing, unless the link is so busy that the round trip would be hidden anyway.

use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::content::ContentHash;

/// The most hashes that are remembered, which stand for about 8 GiB.
const KNOWN: usize = 1 << 16;

/// With this much data on its way, the answer to a hash comes before the link falls idle.
const BUSY_BYTES: usize = 1 << 20;

/// After a miss, the cache is tried again once this much data has been sent without asking.
const BYTES_BETWEEN_TRIES: usize = 8 << 20;

#[derive(Default)]
pub struct Cached {
    /// What the worker has taken in this session.
    known: FxHashSet<ContentHash>,
    /// By slot.
    sent: FxHashMap<usize, SentHash>,
    bytes_on_way: usize,
    bytes_until_try: usize,
}

struct SentHash {
    hash: ContentHash,
    /// It is not known and went without its data, so what happens to it shows whether the cache is worth asking.
    is_try: bool,
    bytes: usize,
}

impl Cached {
    /// Notes the hash of the chunk in a slot, and returns whether to send only that.
    pub fn add(&mut self, slot: usize, hash: ContentHash) -> bool {
        let is_known = self.known.contains(&hash);
        let is_try = !is_known && (self.bytes_until_try == 0 || self.bytes_on_way >= BUSY_BYTES);
        self.sent.insert(slot, SentHash { hash, is_try, bytes: 0 });
        is_known || is_try
    }

    pub fn note_data_sent(&mut self, slot: usize, bytes: usize) {
        if let Some(sent) = self.sent.get_mut(&slot) {
            (sent.bytes, self.bytes_on_way) = (sent.bytes + bytes, self.bytes_on_way + bytes);
            self.bytes_until_try = self.bytes_until_try.saturating_sub(bytes);
        }
    }

    pub(super) fn note_missing(&mut self, slot: usize) {
        if let Some(sent) = self.sent.get_mut(&slot) {
            (sent.is_try, self.bytes_until_try) = (false, BYTES_BETWEEN_TRIES);
            self.known.remove(&sent.hash);
        }
    }

    pub(super) fn note_freed(&mut self, slot: usize) {
        let Some(SentHash { hash, is_try, bytes }) = self.sent.remove(&slot) else { return };
        self.bytes_on_way -= bytes;
        if is_try {
            self.bytes_until_try = 0;
        }
        if self.known.len() >= KNOWN {
            self.known.clear();
        }
        self.known.insert(hash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As it is after the cache has lacked the chunk with the hash `[0; 32]`, which was then sent.
    fn after_a_miss() -> Cached {
        let mut cached = Cached::default();
        assert!(cached.add(0, [0; 32]), "a session begins by asking");
        cached.note_missing(0);
        cached.note_data_sent(0, 1000);
        cached.note_freed(0);
        cached
    }

    #[test]
    fn after_a_miss_new_chunks_go_at_once_and_repeats_as_hashes() {
        let mut cached = after_a_miss();
        assert_eq!([cached.add(0, [1; 32]), cached.add(1, [0; 32])], [false, true]);
    }

    #[test]
    fn a_busy_link_asks_again_and_a_hit_keeps_it_asking() {
        let mut cached = after_a_miss();
        cached.add(0, [1; 32]);
        cached.note_data_sent(0, BUSY_BYTES);
        assert!(cached.add(1, [2; 32]));
        (0..2).for_each(|slot| cached.note_freed(slot));
        assert!(cached.add(0, [3; 32]));
    }

    #[test]
    fn a_quiet_link_asks_again_now_and_then() {
        let mut cached = after_a_miss();
        let asks = |number| {
            let asks = cached.add(0, [number; 32]);
            cached.note_data_sent(0, BYTES_BETWEEN_TRIES / 16);
            cached.note_freed(0);
            asks
        };
        assert_eq!((1..99).position(asks), Some(16));
    }
}
