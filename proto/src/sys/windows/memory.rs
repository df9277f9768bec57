//! Memory mappings.

use std::io::{self, ErrorKind::Unsupported};
use std::ops::Range;

pub use libc::memcmp;
pub use memmap2::{MmapMut, MmapRaw};

use super::handle::{AsFd, BorrowedFd, OwnedFd};

/// How many bits the addresses of this process's memory may have, since Windows 8.1.
pub fn address_bits() -> u32 {
    47
}

/// Maps private, zeroed memory. Its pages count against the commit limit, but take no RAM until they are used.
pub fn map_zeroed(len: usize) -> io::Result<MmapMut> {
    MmapMut::map_anon(len)
}

/// The memory that a client shares with a server on its machine. There is no server for Windows, so it has no value.
pub enum SealedFile {}

impl SealedFile {
    pub fn create(_: usize) -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub fn open(_: OwnedFd, _: usize) -> io::Result<Self> {
        Err(Unsupported.into())
    }

    pub fn map(&self, _: usize) -> io::Result<MmapRaw> {
        match *self {}
    }

    pub fn discard(&self, _: &Range<usize>) {
        match *self {}
    }
}

impl AsFd for SealedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}
