//! The memory that a worker maps for itself and for its driver.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::ptr::null_mut;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A process whose mappings grow upwards, as they do with `ulimit -s unlimited`, could be filled without end.
const MOST_FILLERS: usize = 1024;

/// The ranges that `fill_above` leaves free. Each has room for a thread's stack.
const GAPS: usize = 8;
const GAP_BYTES: usize = 15 << 20;

/// A private range of addresses, which is unmapped when this is dropped.
pub struct Mapping {
    address: usize,
    size: usize,
}

impl Mapping {
    fn new(size: usize, protection: ProtFlags, flags: MapFlags) -> io::Result<Self> {
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let address = unsafe { mmap_anonymous(null_mut(), size, protection, MapFlags::PRIVATE | flags) }?;
        Ok(Self { address: address as usize, size })
    }

    /// Zeroed memory, in huge pages if there are any. Its pages cost nothing until they are used.
    pub fn memory(size: usize) -> io::Result<Self> {
        let mapping = Self::new(size, READ_WRITE, MapFlags::empty())?;
        // SAFETY: this advice changes no contents. The kernel may ignore it.
        let _ = unsafe { madvise(mapping.address as *mut c_void, size, Advice::LinuxHugepage) };
        Ok(mapping)
    }

    /// Unusable addresses, which move the driver's next allocation elsewhere while they are mapped.
    pub fn spacer(size: usize) -> io::Result<Self> {
        Self::new(size, ProtFlags::empty(), MapFlags::NORESERVE)
    }

    /// As `spacer`. It fails if any of these addresses is in use.
    fn spacer_at(wanted: usize, size: usize) -> io::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the address is only a hint, so no existing mapping is replaced.
        let address =
            unsafe { mmap_anonymous(wanted as *mut c_void, size, ProtFlags::empty(), flags) }? as usize;
        Some(Self { address, size })
            .filter(|_| address == wanted)
            .ok_or(io::ErrorKind::AddrNotAvailable.into())
    }

    pub fn address(&self) -> usize {
        self.address
    }
}

/// While the result lives, the next mapping of at least `least` bytes ends just below `ceiling`, if there is room.
/// Linux gives a mapping the highest free range that fits it, so this takes every such range above the ceiling.
///
/// Other threads may map memory meanwhile. Ranges that are too short for `least` are left free above the ceiling for
/// them, and the room below it is kept for as long as possible.
pub fn fill_above(ceiling: usize, least: usize) -> io::Result<Vec<Mapping>> {
    let _room = Mapping::spacer_at(ceiling - least, least)?;
    let fence = |index| Mapping::spacer_at(ceiling + index * GAP_BYTES, rustix::param::page_size());
    let mut fillers = (0..=GAPS).map(fence).collect::<io::Result<Vec<_>>>()?;
    let mut size = 1 << 44;
    // Linux aligns a filler to a huge page, so one as long as `least` may not fit a range that `least` bytes do.
    while size > least / 4 && fillers.len() < MOST_FILLERS {
        match Mapping::spacer(size) {
            Ok(filler) if filler.address > ceiling => fillers.push(filler),
            _ => size /= 2,
        }
    }
    Ok(fillers)
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping, and whoever uses the memory keeps this value.
        let _ = unsafe { munmap(self.address as *mut c_void, self.size) };
    }
}

/// Maps a range of a shared file for the rest of the process's life, and returns its address.
pub fn map_for_ever(file: &impl AsFd, range: Range<usize>) -> io::Result<usize> {
    // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
    let address =
        unsafe { mmap(null_mut(), range.len(), READ_WRITE, MapFlags::SHARED, file, range.start as u64) }?;
    Ok(address as usize)
}

/// Zeroes the whole pages within `memory` by giving them back to the kernel. Returns them, unless there are none or
/// the kernel refuses.
///
/// # Safety
/// The memory is private and anonymous, and nothing else uses it.
pub unsafe fn discard_pages(memory: Range<usize>) -> Option<Range<usize>> {
    let page = rustix::param::page_size();
    let pages =
        Some(memory.start.next_multiple_of(page)..memory.end / page * page).filter(|it| !it.is_empty())?;
    // SAFETY: the pages lie within the memory, whose contents the caller gives up.
    unsafe { madvise(pages.start as *mut c_void, pages.len(), Advice::LinuxDontNeed) }.ok().map(|()| pages)
}
