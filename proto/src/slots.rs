//! Making sure that each chunk is used once, whichever lane it takes and however often it is sent. This does no I/O.
//!
//! A chunk names one of its direction's staging slots, and the slot's generation, which counts the slot's uses. (The
//! wire field is `turn`.) The sender keeps the chunk until the receiver gives the slot back, which also bounds how
//! much is in flight.

use std::collections::VecDeque;
use std::io;

use crate::limits::SLOTS;
use crate::v1::Chunk;

/// The sender's side: each slot's generation, and the chunk that occupies it.
pub struct Sent<T> {
    slots: Vec<(u64, Option<T>)>,
    /// Slots whose chunks may have been lost with a lane.
    again: VecDeque<usize>,
}

impl<T> Default for Sent<T> {
    fn default() -> Self {
        Self { slots: (0..SLOTS).map(|_| (0, None)).collect(), again: VecDeque::new() }
    }
}

impl<T> Sent<T> {
    /// Writes the slot and its next generation into a chunk's header, and keeps what `keep` returns until the slot is
    /// released.
    pub fn add(&mut self, slot: usize, header: &mut Chunk, keep: impl FnOnce(&Chunk) -> T) {
        let (generation, kept) = &mut self.slots[slot];
        *generation += 1;
        (header.slot, header.turn) = (slot as u32, *generation);
        *kept = Some(keep(header));
    }

    /// Takes a slot back. If a `generation` is given and is not the slot's latest, nothing happens.
    pub fn release(&mut self, slot: usize, generation: Option<u64>) -> Option<T> {
        let (latest, kept) = self.slots.get_mut(slot)?;
        kept.take_if(|_| generation.is_none_or(|generation| generation == *latest))
    }

    /// Returns what is kept for this generation of a slot, unless it has been released.
    pub fn get(&self, slot: usize, generation: u64) -> Option<&T> {
        self.slots.get(slot).filter(|(latest, _)| *latest == generation)?.1.as_ref()
    }

    pub fn kept(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|(_, kept)| kept.as_ref())
    }

    /// Marks every kept chunk to be sent again.
    pub fn repeat_all(&mut self) {
        self.again = (0..SLOTS).filter(|&slot| self.slots[slot].1.is_some()).collect();
    }

    /// Marks one chunk to be sent again. Returns `false` if it has been released.
    pub fn repeat(&mut self, slot: usize, generation: u64) -> bool {
        let is_kept = self.get(slot, generation).is_some();
        if is_kept && !self.again.contains(&slot) {
            self.again.push_back(slot);
        }
        is_kept
    }

    pub fn next_repeat(&mut self) -> Option<&T> {
        let slot =
            std::iter::from_fn(|| self.again.pop_front()).find(|&slot| self.slots[slot].1.is_some())?;
        self.slots[slot].1.as_ref()
    }
}

/// The receiver's side: the latest generation that has arrived in each slot.
pub struct Seen([u64; SLOTS]);

impl Default for Seen {
    fn default() -> Self {
        Self([0; SLOTS])
    }
}

impl Seen {
    pub fn generations(&self) -> Vec<u64> {
        self.0.into()
    }

    /// Notes a chunk's arrival, and returns whether it is the first. It fails if the chunk has skipped a generation.
    pub fn is_new(&mut self, chunk: &Chunk) -> io::Result<bool> {
        let latest = self.0.get_mut(chunk.slot as usize).filter(|latest| chunk.turn <= **latest + 1);
        let latest = latest.ok_or_else(|| io::Error::other("a chunk came out of turn"))?;
        Ok(chunk.turn > std::mem::replace(latest, chunk.turn.max(*latest)))
    }
}
