//! The staging pools: fixed memory between the lanes and the device, which bounds what any transfer costs.
//!
//! A client on this machine maps the pools too, and could write to a slot at any moment. So no reference to a slot's
//! bytes is ever made. They are only copied, through raw pointers.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::raw::{RawBytes, RawBytesMut};
use telecl_proto::shared::{Arena, Flow};

use crate::sys::mappings::Mapping;

const POOL_BYTES: usize = SLOTS * CHUNK_BYTES;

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
            None => Backing::Private(Mapping::memory(POOL_BYTES)?),
        };
        let state = State { free: (0..SLOTS as u32).rev().collect(), unreported: 0 }.into();
        Ok(Arc::new(Self { backing, state }))
    }

    pub(super) fn addresses(&self) -> Range<usize> {
        let start = match &self.backing {
            Backing::Private(mapping) => mapping.address(),
            Backing::Shared(arena, flow) => arena.pool(*flow),
        };
        start..start + POOL_BYTES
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
        (self.pool.addresses().start + self.index * CHUNK_BYTES) as *mut u8
    }

    pub fn bytes(&self) -> RawBytes<'_> {
        // SAFETY: the slot lies in its pool's mapping, which it keeps, and no reference to its bytes is ever made.
        unsafe { RawBytes::new(self.pointer(), CHUNK_BYTES) }
    }

    pub fn bytes_mut(&mut self) -> RawBytesMut<'_> {
        // SAFETY: the slot lies in its pool's writable mapping, which it keeps, and no reference to its bytes is ever made.
        unsafe { RawBytesMut::new(self.pointer(), CHUNK_BYTES) }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.free.push(self.index as u32);
        state.unreported += 1;
    }
}
