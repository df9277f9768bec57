//! Asking the kernel which pages have been written.
//!
//! This is userfaultfd's asynchronous write protection (Linux 6.7): the kernel notes a write and lets
//! it through by itself. So no signal is raised and no thread waits, and system calls on the memory work.

use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Owner;
use crate::link::descriptor::above_stdio;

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

struct Kernel {
    faults: OwnedFd,
    pagemap: OwnedFd,
    /// Both descriptors are about this process's memory, even in a forked child.
    pid: u32,
}

impl Kernel {
    /// The descriptors are shared by all watches, and closed with the last.
    fn shared() -> Option<Arc<Self>> {
        static OPEN: Mutex<Weak<Kernel>> = Mutex::new(Weak::new());
        let mut open = OPEN.lock();
        let kernel =
            open.upgrade().filter(|kernel| kernel.is_own()).or_else(|| Self::open().map(Arc::new))?;
        *open = Arc::downgrade(&kernel);
        Some(kernel)
    }

    fn open() -> Option<Self> {
        // SAFETY: the first call takes only flags and gives a new descriptor; the second takes three words.
        let faults = unsafe {
            let fd = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY);
            let faults = above_stdio((fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32))?).ok()?;
            let mut api = [API, FEATURE_WP_UNPOPULATED | FEATURE_WP_ASYNC, 0];
            (libc::ioctl(faults.as_raw_fd(), UFFDIO_API, &raw mut api) == 0).then_some(faults)?
        };
        let pagemap = above_stdio(File::open("/proc/self/pagemap").ok()?.into()).ok()?;
        Some(Self { faults, pagemap, pid: std::process::id() })
    }

    fn is_own(&self) -> bool {
        self.pid == std::process::id()
    }
}

/// Watches a range of private, anonymous memory.
pub struct Watch {
    range: Range<usize>,
    kernel: Arc<Kernel>,
    _owner: Owner,
}

impl Watch {
    /// Opens what watching takes for the rest of the process's life, and says whether the kernel and its
    /// system-call filter allow it. A worker calls it before it is confined. The client library must not.
    pub fn is_possible() -> bool {
        static KEPT: OnceLock<Option<Arc<Kernel>>> = OnceLock::new();
        KEPT.get_or_init(Kernel::shared).is_some()
    }

    /// `range` stays mapped while `owner` lives. The kernel refuses one that is not whole pages.
    pub fn new(range: Range<usize>, owner: Owner) -> Option<Self> {
        let kernel = Kernel::shared()?;
        let mut register = [range.start as u64, range.len() as u64, REGISTER_MODE_WP, 0];
        // SAFETY: the call takes four words, and this mode changes nothing that a program can see.
        let code = unsafe { libc::ioctl(kernel.faults.as_raw_fd(), UFFDIO_REGISTER, &raw mut register) };
        (code == 0).then(|| Self { range, kernel, _owner: owner })
    }

    /// Reports the pages around these offsets that may have been written since they were last
    /// protected. With `protect` they are protected again, and the next write to each costs a fault.
    pub(super) fn written(&self, offsets: Range<usize>, protect: bool, mut report: impl FnMut(Range<usize>)) {
        let page = rustix::param::page_size();
        let end = (self.range.start + offsets.end).next_multiple_of(page).min(self.range.end);
        let mut start = (self.range.start + offsets.start) / page * page;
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
                // A page that has never been touched needs no protection, and no page table.
                any_of: PAGE_IS_PRESENT | PAGE_IS_SWAPPED,
                returned: PAGE_IS_WRITTEN,
                ..Scan::default()
            };
            // SAFETY: `scan` is what the call takes, and `regions` has the room that it states.
            let mut ask =
                || unsafe { libc::ioctl(self.kernel.pagemap.as_raw_fd(), PAGEMAP_SCAN, &raw mut scan) };
            let Ok(count) = usize::try_from(if self.kernel.is_own() { ask() } else { -1 }) else {
                return report(start - self.range.start..end - self.range.start);
            };
            for &[from, to, _] in &regions[..count] {
                report(from as usize - self.range.start..to as usize - self.range.start);
            }
            start = scan.walk_end as usize;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let range = [self.range.start as u64, self.range.len() as u64];
        if self.kernel.is_own() {
            // SAFETY: the call takes two words. If it fails, the range is only watched in vain.
            unsafe { libc::ioctl(self.kernel.faults.as_raw_fd(), UFFDIO_UNREGISTER, &raw const range) };
        }
    }
}
