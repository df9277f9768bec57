//! Memory between the client and the device: fixed pools, which bound what any transfer costs, and
//! windows that a client on this machine has mapped too.

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::null_mut;
use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous};
use telecl_proto::limits::{CHUNK_BYTES, SLAB_ALIGNMENT, SLOTS};
use telecl_proto::shared::{Arena, Flow, WINDOWS};
use telecl_proto::{ClResult, ensure};

use super::Context;
use super::pin::Pin;

const POOL_BYTES: usize = SLOTS * CHUNK_BYTES;
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Lives as long as the process. Its pages cost nothing until they are used.
pub struct Pool {
    address: usize,
    _arena: Option<Arc<Arena>>,
    state: Mutex<State>,
}

struct State {
    /// The slot freed last is taken first, while it is still in the cache.
    free: Vec<u32>,
    /// How many at the end of `free` have been freed since `take_freed` was last called.
    fresh: usize,
}

/// Room for one chunk.
pub struct Slot {
    pub(super) pool: &'static Pool,
    index: usize,
}

impl Pool {
    pub fn new(arena: Option<&Arc<Arena>>, flow: Flow) -> io::Result<&'static Self> {
        let address = match arena {
            Some(arena) => arena.pool(flow),
            // SAFETY: a new mapping, wherever the kernel likes, and advice about it that may be ignored.
            None => unsafe {
                let address = mmap_anonymous(null_mut(), POOL_BYTES, READ_WRITE, MapFlags::PRIVATE)?;
                let _ = madvise(address, POOL_BYTES, Advice::LinuxHugepage);
                address as usize
            },
        };
        let state = State { free: (0..SLOTS as u32).rev().collect(), fresh: 0 }.into();
        Ok(Box::leak(Box::new(Self { address, _arena: arena.cloned(), state })))
    }

    /// A slot, if more than `reserve` are free.
    pub fn take(&'static self, reserve: usize) -> Option<Slot> {
        let mut state = self.state.lock();
        let index = (state.free.len() > reserve).then(|| state.free.pop())?? as usize;
        state.fresh = state.fresh.saturating_sub(1);
        Some(Slot { pool: self, index })
    }

    /// This very slot, if it is free and has been reported so.
    pub fn take_at(&'static self, index: usize) -> Option<Slot> {
        let mut state = self.state.lock();
        let reported = &state.free[..state.free.len() - state.fresh];
        let place = reported.iter().rposition(|&free| free as usize == index)?;
        state.free.remove(place);
        Some(Slot { pool: self, index })
    }

    pub fn free_slots(&self) -> usize {
        self.state.lock().free.len()
    }

    pub fn take_freed(&self) -> Vec<u32> {
        let mut state = self.state.lock();
        let first = state.free.len() - std::mem::take(&mut state.fresh);
        state.free[first..].to_vec()
    }

    pub fn pin(&'static self, context: &Arc<Context>) -> ClResult<Pin> {
        // SAFETY: the pool is never unmapped.
        unsafe { Pin::new(context, self.address, POOL_BYTES) }
    }
}

/// A part of the shared memory that the device copies to and from directly.
pub struct Window {
    pub(super) address: usize,
    range: Range<usize>,
    arena: Arc<Arena>,
    pin: Option<Pin>,
}

impl Window {
    pub fn new(arena: Arc<Arena>, context: &Arc<Context>, range: Range<usize>) -> ClResult<Self> {
        let is_inside = WINDOWS.start <= range.start && range.start < range.end && range.end <= WINDOWS.end;
        ensure(is_inside && range.start.is_multiple_of(SLAB_ALIGNMENT), CL_INVALID_VALUE)?;
        // SAFETY: a new mapping, wherever the kernel likes. It is never removed, so that no later
        // mapping can be taken for memory that the driver still has pinned.
        unsafe {
            let mapped =
                mmap(null_mut(), range.len(), READ_WRITE, MapFlags::SHARED, &*arena, range.start as u64);
            let address = mapped.map_err(|_| CL_OUT_OF_HOST_MEMORY)? as usize;
            let pin =
                (!context.device().is_cpu()).then(|| Pin::new(context, address, range.len()).ok()).flatten();
            Ok(Self { address, range, arena, pin })
        }
    }

    pub fn size(&self) -> usize {
        self.range.len()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        self.pin = None;
        self.arena.discard(&self.range);
    }
}

impl Slot {
    pub fn index(&self) -> usize {
        self.index
    }

    fn bytes(&self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(
            (self.pool.address + self.index * CHUNK_BYTES) as *mut u8,
            CHUNK_BYTES,
        )
    }
}

impl Deref for Slot {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the slot is this value's alone, inside a mapping that is never removed. A client that
        // shares it and writes out of turn changes only what bytes are copied.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Slot {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.free.push(self.index as u32);
        state.fresh += 1;
    }
}
