//! Asking the kernel which pages have been written.
//!
//! This is userfaultfd's asynchronous write protection (Linux 6.7): the kernel records a write and lets
//! it through by itself. So no signal is raised, no thread waits, and system calls on the memory still work.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::descriptor::above_stdio;

const USER_MODE_ONLY: libc::c_int = 1;
const API: u64 = 0xAA;
const FEATURE_WP_UNPOPULATED: u64 = 1 << 13;
const FEATURE_WP_ASYNC: u64 = 1 << 15;
const REGISTER_MODE_WP: u64 = 1 << 1;
const SCAN_WP_MATCHING: u64 = 1;
const SCAN_CHECK_WPASYNC: u64 = 1 << 1;
const PAGE_IS_WRITTEN: u64 = 1 << 1;
const PAGE_IS_PRESENT: u64 = 1 << 3;
const PAGE_IS_SWAPPED: u64 = 1 << 4;

const UFFDIO_API: libc::Ioctl = libc::_IOWR::<[u64; 3]>(0xAA, 0x3F);
const UFFDIO_REGISTER: libc::Ioctl = libc::_IOWR::<[u64; 4]>(0xAA, 0);
const UFFDIO_UNREGISTER: libc::Ioctl = libc::_IOR::<[u64; 2]>(0xAA, 1);
const PAGEMAP_SCAN: libc::Ioctl = libc::_IOWR::<Scan>(b'f' as u32, 16);

/// The kernel's `pm_scan_arg`.
#[repr(C)]
#[derive(Default)]
struct Scan {
    size: u64,
    flags: u64,
    start: u64,
    end: u64,
    walk_end: u64,
    regions: u64,
    room: u64,
    max_pages: u64,
    inverted: u64,
    all_of: u64,
    any_of: u64,
    returned: u64,
}

/// Opens the kernel's table of this process's pages.
pub fn open_pagemap() -> Option<File> {
    above_stdio(File::open("/proc/self/pagemap").ok()?.into()).ok().map(File::from)
}

/// The two descriptors through which the kernel tracks writes to this process's memory.
pub struct WriteTracker {
    /// It is `None` once they have been closed.
    descriptors: RwLock<Option<Descriptors>>,
    /// The process that opened them. In a forked child, they still refer to the parent's memory.
    pid: u32,
}

struct Descriptors {
    faults: OwnedFd,
    pagemap: File,
}

static OPEN: Mutex<Weak<WriteTracker>> = Mutex::new(Weak::new());

impl WriteTracker {
    /// All callers share one tracker, which is closed when the last of them drops it.
    pub fn shared() -> Option<Arc<Self>> {
        let mut open = OPEN.lock();
        let tracker = open.upgrade().filter(|open| open.is_own()).or_else(|| Self::open().map(Arc::new))?;
        *open = Arc::downgrade(&tracker);
        Some(tracker)
    }

    /// Closes the shared tracker's descriptors now. Those who still have it find every page written.
    pub fn close_shared() {
        let tracker = std::mem::take(&mut *OPEN.lock()).upgrade();
        tracker.inspect(|tracker| *tracker.descriptors.write() = None);
    }

    fn open() -> Option<Self> {
        // SAFETY: the call takes only flags.
        let fd = unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) };
        // SAFETY: the descriptor is new, so nothing else owns it.
        let faults = above_stdio((fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) })?).ok()?;
        let mut api = [API, FEATURE_WP_UNPOPULATED | FEATURE_WP_ASYNC, 0];
        // SAFETY: the request reads and writes three words.
        if unsafe { libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &raw mut api) } != 0 {
            return None;
        }
        let descriptors = Some(Descriptors { faults, pagemap: open_pagemap()? }).into();
        Some(Self { descriptors, pid: std::process::id() })
    }

    fn is_own(&self) -> bool {
        self.pid == std::process::id()
    }

    /// Gives what `request` gives, or -1 if the descriptors are closed or are another process's.
    fn ask(&self, request: impl FnOnce(&Descriptors) -> libc::c_int) -> libc::c_int {
        if self.is_own() { self.descriptors.read().as_ref().map_or(-1, request) } else { -1 }
    }

    /// Starts tracking these addresses, and returns whether the kernel agreed.
    pub fn register(&self, range: &Range<usize>) -> bool {
        let mut register = [range.start as u64, range.len() as u64, REGISTER_MODE_WP, 0];
        // SAFETY: the request reads and writes four words, and this mode changes nothing that a program can see.
        self.ask(|open| unsafe { libc::ioctl(open.faults.as_raw_fd(), UFFDIO_REGISTER, &raw mut register) })
            == 0
    }

    pub fn unregister(&self, range: &Range<usize>) {
        let range = [range.start as u64, range.len() as u64];
        // SAFETY: the request reads two words. If it fails, the kernel merely goes on tracking the range.
        self.ask(|open| unsafe { libc::ioctl(open.faults.as_raw_fd(), UFFDIO_UNREGISTER, &raw const range) });
    }

    /// Reports which of the pages around these addresses have been written since they were last protected, and
    /// with `protect` protects them again. Any page that the kernel cannot answer for is reported too.
    pub fn scan(&self, addresses: Range<usize>, protect: bool, mut report: impl FnMut(Range<usize>)) {
        let page = rustix::param::page_size();
        let (mut start, end) = (addresses.start / page * page, addresses.end.next_multiple_of(page));
        let mut regions = [[0u64; 3]; 256];
        while start < end {
            let mut scan = Scan {
                size: size_of::<Scan>() as u64,
                flags: SCAN_CHECK_WPASYNC | if protect { SCAN_WP_MATCHING } else { 0 },
                start: start as u64,
                end: end as u64,
                regions: regions.as_mut_ptr() as u64,
                room: regions.len() as u64,
                all_of: PAGE_IS_WRITTEN,
                // A page that has never been touched needs no protection, and so no page table.
                any_of: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
                returned: PAGE_IS_WRITTEN,
                ..Scan::default()
            };
            let request = |open: &Descriptors| {
                // SAFETY: `scan` is the structure that the request takes, and `regions` has the room that it states.
                unsafe { libc::ioctl(open.pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan) }
            };
            let Ok(count) = usize::try_from(self.ask(request)) else {
                return report(start..end);
            };
            regions[..count].iter().for_each(|&[from, to, _]| report(from as usize..to as usize));
            start = scan.walk_end as usize;
        }
    }
}
