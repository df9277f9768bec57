//! The staging pools: fixed memory between the lanes and the device, which bounds what any transfer costs.
//!
//! A client on this machine maps the pools too, and could write to a slot at any moment. So a slot's bytes are only
//! copied, through raw pointers. The one exception is [`Slot::freeze`], for a pool that is not shared.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::raw::{RawBytes, RawBytesMut, Sink};
use telecl_proto::shared::{Arena, Flow};

use crate::sys::mappings::Mapping;

/// Each slot of a private pool has this much room before it. It is a page, so that the slots stay aligned.
const PREFIX_BYTES: usize = 4096;

/// The slots of one direction. Their pages cost nothing until they are used.
pub struct Pool {
    backing: Backing,
    state: Mutex<State>,
}

enum Backing {
    Private(Mapping),
    Shared(Arc<Arena>, Flow),
}

struct State {
    /// The slot that was freed last is taken first, while it is still in the CPU's cache.
    free: Vec<u32>,
    /// How many at the end of `free` have been freed since `take_freed` was last called.
    unreported: usize,
}

/// Room for one chunk. It keeps its pool's memory mapped.
pub struct Slot {
    pub(super) pool: Arc<Pool>,
    index: usize,
}

impl Pool {
    pub fn new(arena: Option<&Arc<Arena>>, flow: Flow) -> io::Result<Arc<Self>> {
        let backing = match arena {
            Some(arena) => Backing::Shared(arena.clone(), flow),
            None => Backing::Private(Mapping::memory(SLOTS * (PREFIX_BYTES + CHUNK_BYTES))?),
        };
        let state = State { free: (0..SLOTS as u32).rev().collect(), unreported: 0 }.into();
        Ok(Arc::new(Self { backing, state }))
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let start = match &self.backing {
            Backing::Private(mapping) => mapping.address(),
            Backing::Shared(arena, flow) => arena.pool(*flow),
        };
        start..start + SLOTS * (self.prefix_bytes() + CHUNK_BYTES)
    }

    fn prefix_bytes(&self) -> usize {
        if matches!(self.backing, Backing::Private(_)) { PREFIX_BYTES } else { 0 }
    }

    /// Takes any slot, if more than `reserve` are free.
    pub fn take(self: &Arc<Self>, reserve: usize) -> Option<Slot> {
        let mut state = self.state.lock();
        let index = (state.free.len() > reserve).then(|| state.free.pop())?? as usize;
        state.unreported = state.unreported.saturating_sub(1);
        Some(Slot { pool: self.clone(), index })
    }

    /// Takes the slot with this index, if it is free and `take_freed` has said so.
    pub fn take_at(self: &Arc<Self>, index: usize) -> Option<Slot> {
        let mut state = self.state.lock();
        let reported = &state.free[..state.free.len() - state.unreported];
        let position = reported.iter().rposition(|&free| free as usize == index)?;
        state.free.remove(position);
        Some(Slot { pool: self.clone(), index })
    }

    pub fn free_slots(&self) -> usize {
        self.state.lock().free.len()
    }

    /// The slots that have been freed since the last call.
    pub fn take_freed(&self) -> Vec<u32> {
        let mut state = self.state.lock();
        let first = state.free.len() - std::mem::take(&mut state.unreported);
        state.free[first..].to_vec()
    }
}

impl Slot {
    pub fn index(&self) -> usize {
        self.index
    }

    pub(super) fn pointer(&self) -> *mut u8 {
        let prefix = self.pool.prefix_bytes();
        (self.pool.addresses().start + self.index * (prefix + CHUNK_BYTES) + prefix) as *mut u8
    }

    /// Gives `prefix` and the slot's first `len` bytes as one run, without copying those. The slot is free once that
    /// has been dropped. A slot that another process can write, or that lacks the room, is given back.
    pub fn freeze(self, prefix: &[u8], len: usize) -> Result<Bytes, Self> {
        if !(1..=self.pool.prefix_bytes()).contains(&prefix.len()) || len > CHUNK_BYTES {
            return Err(self);
        }
        // SAFETY: the room before a slot belongs to it, and no reference covers it until the slot is frozen.
        let mut room = unsafe { RawBytesMut::new(self.pointer().wrapping_sub(prefix.len()), prefix.len()) };
        room.append(prefix.into());
        Ok(Bytes::from_owner(Frozen { slot: self, prefix: prefix.len(), len }))
    }

    pub fn bytes(&self) -> RawBytes<'_> {
        // SAFETY: the slot lies in its pool's mapping, which it keeps, and only a frozen slot has references to its bytes.
        unsafe { RawBytes::new(self.pointer(), CHUNK_BYTES) }
    }

    pub fn bytes_mut(&mut self) -> RawBytesMut<'_> {
        // SAFETY: the slot lies in its pool's writable mapping, which it keeps, and only a frozen slot has references to its bytes.
        unsafe { RawBytesMut::new(self.pointer(), CHUNK_BYTES) }
    }
}

struct Frozen {
    slot: Slot,
    prefix: usize,
    len: usize,
}

impl AsRef<[u8]> for Frozen {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range lies in the slot and the room before it. The pool is private, and a transfer owns a slot
        // for as long as the device may write it, so nothing can change these bytes.
        unsafe {
            std::slice::from_raw_parts(self.slot.pointer().wrapping_sub(self.prefix), self.prefix + self.len)
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.free.push(self.index as u32);
        state.unreported += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frozen_slots_keep_their_own_bytes_and_are_free_once_dropped() {
        let pool = Pool::new(None, Flow::ToClient).unwrap();
        let freeze = |byte| {
            let mut slot = pool.take(0).unwrap();
            slot.bytes_mut().append(vec![byte; CHUNK_BYTES][..].into());
            slot.freeze(&[byte; PREFIX_BYTES], CHUNK_BYTES).ok().unwrap()
        };
        let frozen: Vec<_> = (0..SLOTS as u8).map(freeze).collect();
        assert!(frozen.iter().zip(0..).all(|(bytes, byte)| bytes[..] == [byte; PREFIX_BYTES + CHUNK_BYTES]));
        assert_eq!(pool.free_slots(), 0);
        drop(frozen);
        assert_eq!(pool.free_slots(), SLOTS);
    }

    #[test]
    fn a_slot_that_a_client_can_write_is_never_frozen() {
        let pool = Pool::new(Some(&Arena::create().unwrap()), Flow::ToClient).unwrap();
        assert!([&[][..], &[1]].iter().all(|prefix| pool.take(0).unwrap().freeze(prefix, 1).is_err()));
    }
}
