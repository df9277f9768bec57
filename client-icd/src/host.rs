//! Memory on the host that transfers read and write: the program's own, and pages that we map for it.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::{BufMut, BytesMut};
use opencl_sys::{CL_INVALID_VALUE, CL_OUT_OF_HOST_MEMORY};
use parking_lot::Mutex;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Layout, Piece, range_within};
use telecl_proto::mirror::{Digests, Sieve, Twin, Watch};
use telecl_proto::shared::Arena;

/// `TELECL_SCAN`: changes are found by comparing, without the kernel's help.
pub static SCANS: AtomicBool = AtomicBool::new(false);

/// The start of memory that a transfer may use.
#[derive(Clone)]
pub struct HostPtr {
    address: usize,
    /// Known only for our own pages.
    len: usize,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

impl HostPtr {
    /// `None` for a null pointer.
    ///
    /// # Safety
    /// `pointer` is an argument of an OpenCL call, and only the memory that the call's other arguments
    /// describe is reached through it, for as long as the specification has the program keep it.
    pub unsafe fn of_program(pointer: *const c_void) -> Option<Self> {
        let address = pointer as usize;
        // A mapping's pages must outlast the commands that use them, though its unmap may be enqueued first.
        let owner = Pages::holding(address).map(|pages| pages as _);
        (address != 0).then_some(Self { address, len: usize::MAX - address, owner })
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn advance(&self, offset: usize) -> ClResult<Self> {
        let len = self.len.checked_sub(offset).ok_or(CL_INVALID_VALUE)?;
        Ok(Self { address: self.address + offset, len, owner: self.owner.clone() })
    }

    pub fn region(&self, offset: usize, layout: Layout) -> ClResult<HostRegion> {
        range_within(offset, layout.span(), self.len)?;
        Ok(HostRegion { start: self.advance(offset)?, layout, stores_only_changes: false })
    }

    pub fn bytes(&self, len: usize) -> ClResult<HostRegion> {
        self.region(0, Layout::packed(Extent::linear(len)?))
    }
}

/// A box of host memory.
#[derive(Clone)]
pub struct HostRegion {
    start: HostPtr,
    layout: Layout,
    /// Whether `scatter` leaves alone each page that has the right bytes already.
    stores_only_changes: bool,
}

impl HostRegion {
    pub fn extent(&self) -> Extent {
        self.layout.extent()
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.address..self.start.address + self.layout.span()
    }

    pub fn store_only_changes(&mut self) {
        self.stores_only_changes = true;
    }

    fn runs(&self, piece: Piece) -> impl Iterator<Item = (usize, usize)> {
        self.layout.runs(piece).map(|run| {
            assert!(run.end <= self.layout.span(), "a piece of another box");
            (self.start.address + run.start, run.len())
        })
    }

    /// Appends a piece's bytes, packed.
    pub fn gather(&self, piece: Piece, out: &mut impl BufMut) {
        for (address, len) in self.runs(piece) {
            // SAFETY: the run is inside the box, which is valid by the making of `HostPtr`.
            out.put_slice(unsafe { std::slice::from_raw_parts(address as *const u8, len) });
        }
    }

    /// Shows some bytes of a linear box.
    pub fn view<T>(&self, bytes: Range<usize>, look: impl FnOnce(&[u8]) -> T) -> T {
        assert!(self.extent().is_linear() && bytes.end <= self.layout.span(), "bytes of another box");
        // SAFETY: as for `gather`.
        look(unsafe {
            std::slice::from_raw_parts((self.start.address + bytes.start) as *const u8, bytes.len())
        })
    }

    /// Whether the process has memory at all of its addresses.
    pub fn exists(&self) -> bool {
        let (range, page) = (self.addresses(), rustix::param::page_size());
        let start = range.start / page * page;
        // SAFETY: with this flag, the call only looks the range up.
        let looked_up = unsafe { mm::msync(start as _, range.end - start, mm::MsyncFlags::ASYNC) };
        looked_up != Err(rustix::io::Errno::NOMEM)
    }

    pub fn to_bytes(&self) -> bytes::Bytes {
        let mut bytes = BytesMut::with_capacity(self.extent().bytes());
        self.gather(self.extent().whole(), &mut bytes);
        bytes.freeze()
    }

    /// Copies between linear boxes of one size that do not overlap.
    pub fn copy_from(&self, other: &Self) {
        other.view(0..self.extent().bytes(), |bytes| self.scatter(self.extent().whole(), bytes));
    }

    /// Spreads packed bytes over a piece. `packed` has the piece's size.
    pub fn scatter(&self, piece: Piece, mut packed: &[u8]) {
        for (address, len) in self.runs(piece) {
            let (run, rest) = packed.split_at(len);
            if self.stores_only_changes {
                let page = rustix::param::page_size();
                let (head, pages) = run.split_at(len.min(page - address % page));
                let mut at = address;
                for part in [head].into_iter().chain(pages.chunks(page)) {
                    // SAFETY: as for `gather`.
                    if unsafe { std::slice::from_raw_parts(at as *const u8, part.len()) } != part {
                        self.store(at, part);
                    }
                    at += part.len();
                }
            } else {
                self.store(address, run);
            }
            packed = rest;
        }
    }

    fn store(&self, address: usize, bytes: &[u8]) {
        // SAFETY: the callers give a part of a run, which is valid as for `gather`. The source is our own.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), address as *mut u8, bytes.len()) };
    }

    /// A copy in pages of our own. If the program has unmapped the memory already, the copy is blank from there on.
    pub fn snapshot(&self) -> ClResult<Self> {
        let (from, len) = (self.start.address, self.layout.span());
        let copy = Pages::anywhere(len)?.start().region(0, self.layout)?;
        let mut copied = 0;
        while copied < len {
            let rest = |start: usize| libc::iovec { iov_base: (start + copied) as _, iov_len: len - copied };
            let pid = rustix::process::getpid().as_raw_nonzero().get();
            // SAFETY: the call writes only to the new pages, and the kernel checks the source.
            let count =
                unsafe { libc::process_vm_readv(pid, &rest(copy.start.address), 1, &rest(from), 1, 0) };
            if count > 0 {
                copied += count as usize;
                continue;
            }
            // A system-call filter may forbid the call.
            if std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT) && self.exists() {
                // SAFETY: as for `gather`. The pages are new, and as long as the box.
                unsafe {
                    std::ptr::copy_nonoverlapping(from as *const u8, copy.start.address as *mut u8, len)
                };
            }
            break;
        }
        Ok(copy)
    }
}

/// How the changed pages of a linear region are found.
#[derive(Clone)]
pub struct Tracking {
    pub digests: Arc<Digests>,
    /// Where the region starts in the digests' memory.
    pub offset: usize,
    /// The region's address, if the server keeps digests of it too.
    pub mirror: Option<usize>,
    /// The region was not brought up to date, so a page that looks unchanged may differ from the device's.
    pub is_stale: bool,
}

impl Tracking {
    /// Notes bytes that have landed, `at` an offset into the region.
    pub fn record(&self, at: usize, bytes: &[u8]) {
        self.digests.record(self.offset + at, bytes);
    }

    /// For a write of the region's `len` bytes, which must then go through it.
    pub fn sieve(&self, len: usize) -> Sieve {
        let range = self.offset..self.offset + len;
        if self.is_stale {
            self.digests.forget(range.clone());
        }
        let sieve = Sieve::new(self.digests.clone(), range);
        sieve.acquit();
        sieve
    }
}

/// Zeroed memory whose pages cost nothing until they are used.
pub struct Pages {
    address: usize,
    len: usize,
    on_close: Option<OnClose>,
}

/// Gets the address of pages that are about to be unmapped.
type OnClose = Box<dyn FnOnce(usize) + Send + Sync>;

/// The length of each of our mappings, by its address.
static MAPPED: Mutex<BTreeMap<usize, (usize, Weak<Pages>)>> = Mutex::new(BTreeMap::new());

impl Pages {
    fn new(address: usize, len: usize, on_close: Option<OnClose>) -> Arc<Self> {
        let pages = Arc::new(Self { address, len, on_close });
        MAPPED.lock().insert(address, (len, Arc::downgrade(&pages)));
        pages
    }

    fn holding(address: usize) -> Option<Arc<Self>> {
        let mapped = MAPPED.lock();
        let (start, (len, pages)) = mapped.range(..=address).next_back()?;
        (address - start < *len).then(|| pages.upgrade())?
    }

    /// A part of the memory that is shared with a worker.
    pub fn shared(arena: &Arena, offset: usize, len: usize, on_close: OnClose) -> Option<Arc<Self>> {
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping, wherever the kernel likes, of a file that cannot shrink.
        let mapped = unsafe {
            mm::mmap(std::ptr::null_mut(), len, protection, MapFlags::SHARED, arena, offset as u64)
        };
        Some(Self::new(mapped.ok()? as usize, len, Some(on_close)))
    }

    pub fn anywhere(len: usize) -> ClResult<Arc<Self>> {
        let pages = Self::map(0, len, MapFlags::empty()).ok_or(CL_OUT_OF_HOST_MEMORY)?;
        // SAFETY: this is advice about our own mapping, which the kernel may ignore.
        let _ = unsafe { mm::madvise(pages.address as _, len, Advice::LinuxHugepage) };
        Ok(pages)
    }

    /// The pages that hold exactly these addresses, or `None` if anything is in the way.
    pub fn around(range: Range<usize>) -> Option<Arc<Self>> {
        let address = range.start - range.start % rustix::param::page_size();
        // An old kernel takes the address as a hint.
        Self::map(address, range.end - address, MapFlags::FIXED_NOREPLACE)
            .filter(|pages| address != 0 && pages.address == address)
    }

    fn map(address: usize, len: usize, flags: MapFlags) -> Option<Arc<Self>> {
        let flags = flags | MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: no flag lets the mapping replace another.
        let mapped =
            unsafe { mm::mmap_anonymous(address as _, len, ProtFlags::READ | ProtFlags::WRITE, flags) };
        mapped.ok().map(|address| Self::new(address as usize, len, None))
    }

    /// For a `range` of its addresses that has not been written yet.
    pub fn twin(self: &Arc<Self>, range: Range<usize>) -> std::io::Result<Arc<Twin>> {
        assert!(self.address <= range.start && range.end <= self.address + self.len, "other pages");
        // SAFETY: these are our own pages, which the twin keeps.
        unsafe { Twin::new(range.clone(), self.clone(), self.watch(range)) }
    }

    /// Likewise.
    pub fn digests(self: &Arc<Self>, range: Range<usize>) -> Arc<Digests> {
        Digests::new(range.len(), self.watch(range))
    }

    fn watch(self: &Arc<Self>, range: Range<usize>) -> Option<Watch> {
        (!SCANS.load(Relaxed)).then(|| Watch::new(range, self.clone()))?
    }

    pub fn start(self: &Arc<Self>) -> HostPtr {
        HostPtr { address: self.address, len: self.len, owner: Some(self.clone()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        MAPPED.lock().remove(&self.address);
        if let Some(on_close) = self.on_close.take() {
            on_close(self.address);
        }
        // SAFETY: this is our mapping, and every `HostPtr` into it keeps it alive.
        let _ = unsafe { mm::munmap(self.address as _, self.len) };
    }
}
