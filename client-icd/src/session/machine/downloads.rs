//! Which of the worker's chunks have come. The worker keeps each in its slot until the client confirms it.

use std::io;

use telecl_proto::limits::SLOTS;
use telecl_proto::slots::Seen;
use telecl_proto::v1::Chunk;

/// Chunks are confirmed this many at a time. The worker has plenty of other slots meanwhile.
const CONFIRMED_TOGETHER: usize = SLOTS / 16;

pub struct Downloads {
    seen: Seen,
    /// For each slot, the latest generation whose bytes are in the program's memory.
    stored: [u64; SLOTS],
    /// The slot and then the generation of each chunk that the worker has not been told of.
    unconfirmed: Vec<u64>,
}

impl Default for Downloads {
    fn default() -> Self {
        Self { seen: Seen::default(), stored: [0; SLOTS], unconfirmed: Vec::new() }
    }
}

impl Downloads {
    /// Returns whether a chunk is new. If it is, store its bytes and then call `note_stored`.
    pub fn arrive(&mut self, chunk: &Chunk) -> io::Result<bool> {
        let is_new = self.seen.is_new(chunk)?;
        if !is_new {
            self.unconfirmed.extend([chunk.slot.into(), chunk.turn]);
        }
        Ok(is_new)
    }

    pub fn note_stored(&mut self, chunk: &Chunk) {
        self.stored[chunk.slot as usize] = chunk.turn;
        self.unconfirmed.extend([chunk.slot.into(), chunk.turn]);
    }

    /// What a lane's receipt says, when the lane connects again.
    pub fn stored(&self) -> Vec<u64> {
        self.stored.to_vec()
    }

    pub fn take_confirmations(&mut self) -> Option<Vec<u64>> {
        (self.unconfirmed.len() >= 2 * CONFIRMED_TOGETHER).then(|| std::mem::take(&mut self.unconfirmed))
    }
}
