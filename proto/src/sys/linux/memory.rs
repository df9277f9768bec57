//! Memory mappings, and the file behind the memory that two processes share.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub use libc::memcmp;
use memmap2::MmapOptions;
pub use memmap2::{MmapMut, MmapRaw};
use rustix::fs::{FallocateFlags, MemfdFlags, SealFlags};

/// Maps private, zeroed memory. Its pages cost nothing until they are written.
pub fn map_zeroed(len: usize) -> io::Result<MmapMut> {
    MmapOptions::new().len(len).no_reserve_swap().map_anon()
}

/// A file in memory that is sealed against shrinking, so that no process can make another's mapping of it fault.
pub struct SealedFile(File);

impl SealedFile {
    pub fn create(size: usize) -> io::Result<Self> {
        let file = rustix::fs::memfd_create("telecl", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::fs::ftruncate(&file, size as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self(file.into()))
    }

    /// Takes a file that another process has passed, if it is sealed and has at least `size` bytes.
    pub fn open(file: OwnedFd, size: usize) -> io::Result<Self> {
        let file = File::from(file);
        let is_sealed = rustix::fs::fcntl_get_seals(&file)?.contains(SealFlags::SHRINK);
        if !is_sealed || file.metadata()?.len() < size as u64 {
            return Err(io::Error::other("the shared memory could shrink, or is too small"));
        }
        Ok(Self(file))
    }

    /// Maps the first `len` bytes for reading and writing.
    pub fn map(&self, len: usize) -> io::Result<MmapRaw> {
        MmapOptions::new().len(len).map_raw(&self.0)
    }

    /// Gives the pages of this range back to the system. They read as zeros afterwards.
    pub fn discard(&self, range: &Range<usize>) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // If this fails, the pages are freed when the file is closed.
        let _ = rustix::fs::fallocate(&self.0, flags, range.start as u64, range.len() as u64);
    }
}

impl AsFd for SealedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
