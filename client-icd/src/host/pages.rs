//! Pages that the library maps for the program: mapped buffers and images, and the client's copy of SVM.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use opencl_sys::CL_OUT_OF_HOST_MEMORY;
use telecl_proto::ClResult;
use telecl_proto::mirror::{Digests, Twin, Watch};
use telecl_proto::shared::{Arena, WINDOWS};

use crate::lock::Mutex;
use crate::sys::files;
use crate::sys::memory::MappedPages;
use crate::sys::shared_pages::CopiedOnFork;

/// Set by `TELECL_SCAN`: changes are found by comparing every page, without asking the kernel which were written.
pub static SCANS: AtomicBool = AtomicBool::new(false);

/// The most memory for the copies that the logs of all sessions keep.
const LOGGED_MEMORY_BYTES: usize = 256 << 20;

/// Zeroed memory whose pages cost nothing until they are used.
pub struct Pages {
    mapping: MappedPages,
    on_close: Option<OnClose>,
}

/// Is called with the address of pages that are about to be unmapped.
type OnClose = Box<dyn FnOnce(usize) + Send + Sync>;

/// Every `Pages` that exists, with its length, by its address.
static MAPPED: Mutex<BTreeMap<usize, (usize, Weak<Pages>)>> = Mutex::new(BTreeMap::new());

impl Pages {
    fn new(mapping: MappedPages, on_close: Option<OnClose>) -> Arc<Self> {
        let (range, pages) = (mapping.addresses(), Arc::new(Self { mapping, on_close }));
        MAPPED.lock().insert(range.start, (range.len(), Arc::downgrade(&pages)));
        pages
    }

    /// Finds the pages that contain an address.
    pub(super) fn holding(address: usize) -> Option<Arc<Self>> {
        let mapped = MAPPED.lock();
        let (start, (len, pages)) = mapped.range(..=address).next_back()?;
        (address - start < *len).then(|| pages.upgrade())?
    }

    /// Maps a window: a part of the memory that is shared with a worker.
    pub fn shared(arena: &Arena, offset: usize, len: usize, on_close: OnClose) -> Option<Arc<Self>> {
        assert!(WINDOWS.contains(&offset) && len <= WINDOWS.end - offset, "the range is not a window");
        let mapping = MappedPages::shared(arena, offset, len)?;
        let copied_on_fork = CopiedOnFork::new(&mapping);
        let close = move |address| {
            drop(copied_on_fork);
            on_close(address)
        };
        Some(Self::new(mapping, Some(Box::new(close))))
    }

    pub fn anywhere(len: usize) -> ClResult<Arc<Self>> {
        Ok(Self::new(MappedPages::anywhere(len).ok_or(CL_OUT_OF_HOST_MEMORY)?, None))
    }

    /// Room for a copy that a log keeps. Past a bound, it is a temporary file.
    pub fn for_log(len: usize) -> ClResult<Arc<Self>> {
        static IN_MEMORY: AtomicUsize = AtomicUsize::new(0);
        let add = |bytes: usize| bytes.checked_add(len).filter(|&sum| sum <= LOGGED_MEMORY_BYTES);
        if IN_MEMORY.fetch_update(Relaxed, Relaxed, add).is_err() {
            let file = files::temporary_with_room(len as u64).ok();
            let mapping = file.and_then(|file| MappedPages::shared(file, 0, len));
            return Ok(Self::new(mapping.ok_or(CL_OUT_OF_HOST_MEMORY)?, None));
        }
        let give_back = move |_| _ = IN_MEMORY.fetch_sub(len, Relaxed);
        let mapping =
            MappedPages::anywhere(len).ok_or(CL_OUT_OF_HOST_MEMORY).inspect_err(|_| give_back(0))?;
        Ok(Self::new(mapping, Some(Box::new(give_back))))
    }

    /// Maps the pages that hold exactly these addresses, or returns `None` if any of them is in use.
    pub fn around(range: Range<usize>) -> Option<Arc<Self>> {
        Some(Self::new(MappedPages::around(range)?, None))
    }

    pub fn addresses(&self) -> Range<usize> {
        self.mapping.addresses()
    }

    /// Starts finding the changed bytes in a `range` of these addresses, which must not have been written yet, for each
    /// of `count` servers.
    pub fn twins(self: &Arc<Self>, range: Range<usize>, count: usize) -> std::io::Result<Vec<Arc<Twin>>> {
        let all = self.addresses();
        assert!(all.start <= range.start && range.end <= all.end, "the range is outside the pages");
        assert!((range.start | range.end).is_multiple_of(64), "the range is not whole cache lines");
        // SAFETY: the range is aligned and inside these pages, which the twin keeps mapped. The library makes no
        // reference to them.
        let twin = |watch| unsafe { Twin::new(range.clone(), self.clone(), watch) };
        let watch = self.watch(range.clone());
        let others: Vec<_> = (1..count).map(|_| watch.as_ref().map(Watch::share)).collect();
        [watch].into_iter().chain(others).map(twin).collect()
    }

    /// Starts finding the changed pages in a `range` of these addresses, which must not have been written yet.
    pub fn digests(self: &Arc<Self>, range: Range<usize>) -> Arc<Digests> {
        Digests::new(range.len(), self.watch(range))
    }

    fn watch(self: &Arc<Self>, range: Range<usize>) -> Option<Watch> {
        (!SCANS.load(Relaxed)).then(|| Watch::new(range, self.clone()))?
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let address = self.addresses().start;
        MAPPED.lock().remove(&address);
        if let Some(on_close) = self.on_close.take() {
            on_close(address);
        }
    }
}
