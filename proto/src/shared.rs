//! The memory that a worker shares with a client on the same machine. It holds a ring for each direction of
//! the command stream, the staging slots of both directions, and the windows through which buffers are mapped.
//!
//! Each side assumes that the other may overwrite any of it at any time. So commands and notices are copied out
//! before they are decoded, and the file is sealed, so that neither side can shrink it.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::limits::{CHUNK_BYTES, SLOTS};
use crate::raw::RawBytesMut;
use crate::sys::memory::{MmapRaw, SealedFile};
use crate::sys::{AsFd, BorrowedFd, OwnedFd};

/// How many bytes a ring holds.
pub(crate) const RING_CAPACITY: usize = 1 << 20;

/// The file starts with one stretch of this size for each direction: the ring's bytes, and then its header.
const RING_STRIDE: usize = 2 << 20;
const POOL_BYTES: usize = SLOTS * CHUNK_BYTES;

/// The offsets in the file that windows may have. Pages cost nothing until they are used, so no range is used twice.
pub const WINDOWS: Range<usize> = 2 * RING_STRIDE + 2 * POOL_BYTES..1 << 44;

/// The direction in which bytes travel.
#[derive(Clone, Copy)]
pub enum Flow {
    ToServer,
    ToClient,
}

/// A counter or a flag on a cache line of its own.
#[repr(C, align(128))]
pub(crate) struct Word(pub AtomicU64);

#[repr(C)]
pub(crate) struct RingHeader {
    /// How many bytes have ever been written to the ring.
    pub written: Word,
    /// How many bytes have ever been read from it.
    pub read: Word,
    /// Set while the reader is polling the ring, and so needs no wake-up.
    pub is_attended: Word,
    /// Set while a byte that will wake the reader is on the socket.
    pub is_woken: Word,
    /// Set while the writer waits for room.
    pub is_blocked: Word,
}

/// One process's view of the shared memory.
pub struct Arena {
    file: SealedFile,
    /// The mapping of the rings and slots. Each window is mapped separately.
    fixed: MmapRaw,
}

impl Arena {
    pub fn create() -> io::Result<Arc<Self>> {
        Self::map(SealedFile::create(WINDOWS.end)?)
    }

    /// Maps the memory whose descriptor a worker has passed.
    pub fn open(file: OwnedFd) -> io::Result<Arc<Self>> {
        Self::map(SealedFile::open(file, WINDOWS.end)?)
    }

    fn map(file: SealedFile) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self { fixed: file.map(WINDOWS.start)?, file }))
    }

    /// The address of one direction's slots. They stay mapped as long as the arena lives.
    pub fn pool(&self, flow: Flow) -> usize {
        self.fixed.as_ptr() as usize + 2 * RING_STRIDE + flow as usize * POOL_BYTES
    }

    /// The bytes of one staging slot. Panics unless `slot` is below [`SLOTS`].
    pub fn slot(&self, flow: Flow, slot: usize) -> RawBytesMut<'_> {
        assert!(slot < SLOTS, "no such slot");
        // SAFETY: the slot is inside the mapping, which outlives the result, and the arena lends no reference to it.
        unsafe { RawBytesMut::new((self.pool(flow) + slot * CHUNK_BYTES) as _, CHUNK_BYTES) }
    }

    fn ring_start(&self, flow: Flow) -> *mut u8 {
        self.fixed.as_mut_ptr().wrapping_add(flow as usize * RING_STRIDE)
    }

    pub(crate) fn ring(&self, flow: Flow) -> RawBytesMut<'_> {
        // SAFETY: the ring is inside the mapping, which outlives the result, and the arena lends no reference to it.
        unsafe { RawBytesMut::new(self.ring_start(flow), RING_CAPACITY) }
    }

    pub(crate) fn ring_header(&self, flow: Flow) -> &RingHeader {
        let header = self.ring_start(flow).wrapping_add(RING_CAPACITY).cast();
        // SAFETY: the header is inside the mapping, and aligned. It holds only atomics, for which any bits are
        // valid and which may change behind a shared reference.
        unsafe { &*header }
    }

    /// Gives a window's pages back to the system.
    pub fn discard(&self, window: &Range<usize>) {
        self.file.discard(window);
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
