//! Mapping memory, and asking the kernel about addresses that may not be mapped.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
pub use rustix::param::page_size;
use telecl_proto::sys::open_pagemap;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// Readable and writable pages, which are unmapped on drop. They cost nothing until they are used.
pub struct MappedPages {
    address: usize,
    len: usize,
}

impl MappedPages {
    /// Maps a part of a file, so that other processes see what is written to it.
    pub fn shared(file: impl AsFd, offset: usize, len: usize) -> Option<Self> {
        let flags = MapFlags::SHARED;
        // SAFETY: the kernel chooses the address, so the mapping replaces no other.
        let mapped = unsafe { mm::mmap(std::ptr::null_mut(), len, READ_WRITE, flags, file, offset as u64) };
        Some(Self { address: mapped.ok()? as usize, len })
    }

    /// Maps zeroed memory wherever the kernel likes, in huge pages if it can.
    pub fn anywhere(len: usize) -> Option<Self> {
        let mapping = Self::private(0, len, MapFlags::empty())?;
        // SAFETY: this advice changes no byte of the mapping, and the kernel may ignore it.
        let _ = unsafe { mm::madvise(mapping.address as _, len, Advice::LinuxHugepage) };
        Some(mapping)
    }

    /// Maps zeroed memory over exactly the pages that hold these addresses, unless any of them is in use.
    pub fn around(range: Range<usize>) -> Option<Self> {
        let address = range.start - range.start % page_size();
        // A kernel that does not know the flag takes the address as a hint.
        Self::private(address, range.end - address, MapFlags::FIXED_NOREPLACE)
            .filter(|mapping| address != 0 && mapping.address == address)
    }

    fn private(address: usize, len: usize, flags: MapFlags) -> Option<Self> {
        let flags = flags | MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: no caller passes a flag that lets the mapping replace another.
        let mapped = unsafe { mm::mmap_anonymous(address as _, len, READ_WRITE, flags) };
        Some(Self { address: mapped.ok()? as usize, len })
    }

    /// Puts these pages in place of those at `address`, for good. If the kernel refuses, nothing changes there.
    ///
    /// # Safety
    /// The pages that are replaced must be of the same length, and their owner must not mind.
    pub unsafe fn move_to(self, address: usize) {
        let (from, flags) = (self.address as _, mm::MremapFlags::MAYMOVE);
        // SAFETY: this value owns the pages that move, and the caller vouches for their new place.
        if unsafe { mm::mremap_fixed(from, self.len, self.len, flags, address as _) }.is_ok() {
            std::mem::forget(self);
        }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.address..self.address + self.len
    }
}

impl Drop for MappedPages {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and whoever uses its addresses must keep the value alive.
        let _ = unsafe { mm::munmap(self.address as _, self.len) };
    }
}

/// Whether the process has memory at all of these addresses.
pub fn is_mapped(range: Range<usize>) -> bool {
    let start = range.start - range.start % page_size();
    // SAFETY: with this flag, the call only looks the range up.
    let looked_up = unsafe { mm::msync(start as _, range.end - start, mm::MsyncFlags::ASYNC) };
    looked_up != Err(Errno::NOMEM)
}

/// The kernel's table of the process's pages. It is opened when it is first needed.
#[derive(Default)]
pub struct Pagemap(OnceCell<Option<File>>);

impl Pagemap {
    /// Whether the page at this address belongs to a file or to shared memory. It is `true` if the kernel does not say,
    /// as of a page that can only be written.
    pub fn is_shareable(&self, address: usize) -> bool {
        const FILE_OR_SHARED: u64 = 1 << 61;
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let Some(file) = self.0.get_or_init(open_pagemap) else { return true };
        let (mut byte, mut entry) = (0u8, [0; 8]);
        // SAFETY: the target is that one byte. The page is read because the kernel describes only those that are present.
        unsafe { copy_while_mapped(address, &raw mut byte as usize, 1) };
        let offset = (address / page_size() * entry.len()) as u64;
        match file.read_exact_at(&mut entry, offset).map(|()| u64::from_ne_bytes(entry)) {
            Ok(entry) if entry & PRESENT_OR_SWAPPED != 0 => entry & FILE_OR_SHARED != 0,
            _ => is_mapped(address..address + 1),
        }
    }
}

/// Has the kernel copy `len` bytes, and stop without a fault at the first address of the source that is not mapped.
/// Returns `false` if the kernel refuses the call, as it may under a system-call filter.
///
/// # Safety
/// The `len` bytes at `to` may be overwritten.
pub unsafe fn copy_while_mapped(from: usize, to: usize, len: usize) -> bool {
    let (pid, mut copied) = (rustix::process::getpid().as_raw_nonzero().get(), 0);
    while copied < len {
        let rest = |start: usize| libc::iovec { iov_base: (start + copied) as _, iov_len: len - copied };
        // SAFETY: the call writes only what the caller allows, and the kernel checks the source.
        match unsafe { libc::process_vm_readv(pid, &rest(to), 1, &rest(from), 1, 0) } {
            count @ 1.. => copied += count as usize,
            _ => return std::io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT),
        }
    }
    true
}
