//! The memory that a worker shares with a client on the same machine. It holds a ring for each direction of
//! the command stream, the staging slots of both directions, and the windows through which buffers are mapped.
//!
//! Each side treats it as the other's to scribble on: commands and notices are copied out before they
//! are read, and the file is sealed, so that neither can shrink it under the other.

mod ring;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

use crate::limits::{CHUNK_BYTES, SLOTS};
pub(crate) use ring::Rings;

const RINGS_BYTES: usize = 4 << 20;
const POOL_BYTES: usize = SLOTS * CHUNK_BYTES;

/// Offsets in the file. Its pages cost nothing until they are used, and no range is used twice.
pub const WINDOWS: Range<usize> = RINGS_BYTES + 2 * POOL_BYTES..1 << 44;

#[derive(Clone, Copy)]
pub enum Flow {
    ToServer,
    ToClient,
}

pub struct Arena {
    file: File,
    /// All but the windows.
    fixed: MmapRaw,
}

impl Arena {
    pub fn create() -> io::Result<Arc<Self>> {
        let file = rustix::fs::memfd_create("telecl", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, WINDOWS.end as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Self::open(file)
    }

    pub fn open(file: OwnedFd) -> io::Result<Arc<Self>> {
        let file = File::from(file);
        let is_sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !is_sealed || file.metadata()?.len() < WINDOWS.end as u64 {
            return Err(io::Error::other("the shared memory could shrink, or is too small"));
        }
        Ok(Arc::new(Self { fixed: MmapOptions::new().len(WINDOWS.start).map_raw(&file)?, file }))
    }

    /// The address of one direction's slots, which last as long as it does.
    pub fn pool(&self, flow: Flow) -> usize {
        self.fixed.as_ptr() as usize + RINGS_BYTES + flow as usize * POOL_BYTES
    }

    /// Lends a slot, to the one thread whose turn at it the protocol says that it is.
    pub fn with_slot<T>(&self, flow: Flow, slot: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
        assert!(slot < SLOTS, "no such slot");
        // SAFETY: the slot is inside the mapping. A peer that writes out of turn changes only what
        // bytes are copied.
        work(unsafe {
            std::slice::from_raw_parts_mut((self.pool(flow) + slot * CHUNK_BYTES) as _, CHUNK_BYTES)
        })
    }

    /// Gives a window's pages back to the system.
    pub fn discard(&self, window: &Range<usize>) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Otherwise they are kept until the session ends.
        let _ = rustix::fs::fallocate(&self.file, flags, window.start as u64, window.len() as u64);
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
