//! Making each chunk count once, whichever lane it takes and however often it is sent. No I/O.
//!
//! A chunk names one of its direction's slots, and which turn at that slot it is. Its sender keeps it
//! until the slot is given back, which also bounds what is on its way.

use std::collections::VecDeque;
use std::io;

use crate::limits::SLOTS;
use crate::v1::Chunk;

/// The sender's side.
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
    /// Gives a chunk its slot and turn, and keeps what `keep` makes of it.
    pub fn add(&mut self, slot: usize, header: &mut Chunk, keep: impl FnOnce(&Chunk) -> T) {
        let (turn, kept) = &mut self.slots[slot];
        *turn += 1;
        (header.slot, header.turn) = (slot as u32, *turn);
        *kept = Some(keep(header));
    }

    /// Takes a slot back. With a `turn`, word of an earlier one is ignored.
    pub fn release(&mut self, slot: usize, turn: Option<u64>) -> Option<T> {
        let (latest, kept) = self.slots.get_mut(slot)?;
        kept.take_if(|_| turn.is_none_or(|turn| turn == *latest))
    }

    /// What is kept for this turn at a slot, if it still is.
    pub fn get(&self, slot: usize, turn: u64) -> Option<&T> {
        self.slots.get(slot).filter(|(latest, _)| *latest == turn)?.1.as_ref()
    }

    /// Has all that is kept sent again.
    pub fn repeat_all(&mut self) {
        self.again = (0..SLOTS).filter(|&slot| self.slots[slot].1.is_some()).collect();
    }

    pub fn next_repeat(&mut self) -> Option<&T> {
        let slot =
            std::iter::from_fn(|| self.again.pop_front()).find(|&slot| self.slots[slot].1.is_some())?;
        self.slots[slot].1.as_ref()
    }
}

/// The receiver's side: the latest turn at each slot.
pub struct Seen([u64; SLOTS]);

impl Default for Seen {
    fn default() -> Self {
        Self([0; SLOTS])
    }
}

impl Seen {
    pub fn turns(&self) -> Vec<u64> {
        self.0.into()
    }

    /// Whether a chunk has not come before.
    pub fn is_new(&mut self, chunk: &Chunk) -> io::Result<bool> {
        let latest = self.0.get_mut(chunk.slot as usize).filter(|latest| chunk.turn <= **latest + 1);
        let latest = latest.ok_or_else(|| io::Error::other("a chunk came out of turn"))?;
        Ok(chunk.turn > std::mem::replace(latest, chunk.turn.max(*latest)))
    }
}
