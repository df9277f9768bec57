//! Mapping memory, and asking Windows about addresses that may not be mapped.

use std::fs::File;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};
use telecl_proto::shared::Arena;
use windows_sys::Win32::System::Diagnostics::Debug::ReadProcessMemory;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_MAPPED, MEM_RELEASE, MEM_RESERVE, MEMORY_BASIC_INFORMATION, PAGE_READWRITE, VirtualAlloc,
    VirtualFree, VirtualQuery,
};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

/// Every allocation starts at a multiple of this.
const GRANULARITY: usize = 64 << 10;

pub fn page_size() -> usize {
    4096
}

/// Readable and writable pages, which are unmapped on drop. They take no RAM until they are used.
pub struct MappedPages {
    addresses: Range<usize>,
    /// The owner of the pages, if they are a file's.
    view: Option<MmapRaw>,
}

/// What the library maps parts of.
pub trait Backing {
    fn file(&self) -> Option<&File>;
}

impl Backing for File {
    fn file(&self) -> Option<&File> {
        Some(self)
    }
}

impl Backing for &Arena {
    /// No arena exists on Windows.
    fn file(&self) -> Option<&File> {
        None
    }
}

impl MappedPages {
    pub fn shared(backing: impl Backing, offset: usize, len: usize) -> Option<Self> {
        let view = MmapOptions::new().offset(offset as u64).len(len).map_raw(backing.file()?).ok()?;
        let start = view.as_ptr() as usize;
        Some(Self { addresses: start..start + len, view: Some(view) })
    }

    /// Maps zeroed memory wherever Windows likes.
    pub fn anywhere(len: usize) -> Option<Self> {
        Self::private(0, len)
    }

    /// Maps zeroed memory that holds these addresses, unless any of it is in use.
    pub fn around(range: Range<usize>) -> Option<Self> {
        let address = range.start - range.start % GRANULARITY;
        (address != 0).then(|| Self::private(address, range.end - address))?
    }

    fn private(address: usize, len: usize) -> Option<Self> {
        // SAFETY: a reservation fails where there is memory already.
        let start =
            unsafe { VirtualAlloc(address as _, len, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE) } as usize;
        (start != 0).then(|| Self { addresses: start..start + len, view: None })
    }

    pub fn addresses(&self) -> Range<usize> {
        self.addresses.clone()
    }
}

impl Drop for MappedPages {
    fn drop(&mut self) {
        if self.view.is_none() {
            // SAFETY: this value owns the pages, and whoever uses its addresses must keep the value alive.
            unsafe { VirtualFree(self.addresses.start as _, 0, MEM_RELEASE) };
        }
    }
}

/// The run of like pages that starts with this address's page, if there is memory there.
fn region_at(address: usize) -> Option<MEMORY_BASIC_INFORMATION> {
    let mut region = MEMORY_BASIC_INFORMATION::default();
    // SAFETY: the call only looks the address up, and fills in `region`.
    let size = unsafe { VirtualQuery(address as _, &mut region, size_of_val(&region)) };
    (size != 0 && region.State == MEM_COMMIT).then_some(region)
}

/// The parts of a range that have like pages, as far as the first address that has no memory.
fn mapped_parts(Range { mut start, end }: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let region = (start < end).then(|| region_at(start))??;
        let part = start..end.min(region.BaseAddress as usize + region.RegionSize);
        start = part.end;
        Some(part)
    })
}

/// Whether the process has memory at all of these addresses.
pub fn is_mapped(range: Range<usize>) -> bool {
    mapped_parts(range.clone()).map(|part| part.len()).sum::<usize>() == range.len()
}

#[derive(Default)]
pub struct Pagemap(());

impl Pagemap {
    /// Whether the page at this address is in a view of a file or of shared memory.
    pub fn is_shareable(&self, address: usize) -> bool {
        region_at(address).is_some_and(|region| region.Type == MEM_MAPPED)
    }
}

/// Has Windows copy `len` bytes, and stop without a fault at the first address of the source that cannot be read. Returns
/// `false` if the call is refused, as it is under Wine where tracing is forbidden.
///
/// # Safety
/// The `len` bytes at `to` may be overwritten.
pub unsafe fn copy_while_mapped(from: usize, to: usize, len: usize) -> bool {
    // SAFETY: the call has no preconditions.
    let own = unsafe { GetCurrentProcess() };
    for part in mapped_parts(from..from + len) {
        let target = to + (part.start - from);
        // SAFETY: the call writes only what the caller allows, and Windows checks the source.
        if unsafe { ReadProcessMemory(own, part.start as _, target as _, part.len(), std::ptr::null_mut()) }
            == 0
        {
            return std::io::Error::last_os_error().kind() != std::io::ErrorKind::PermissionDenied;
        }
    }
    true
}
