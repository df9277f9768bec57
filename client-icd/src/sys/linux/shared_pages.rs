//! Pages that another process has too, and that a forked child gets a private copy of, as it would of a driver's.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use super::memory::MappedPages;

type Ranges = MutexGuard<'static, Vec<Range<usize>>>;
/// The lock that keeps the ranges mapped during a fork, and a copy of each with its place.
type Fork = (Ranges, Vec<(usize, MappedPages)>);

static RANGES: Mutex<Vec<Range<usize>>> = Mutex::new(Vec::new());

thread_local!(static FORK: Cell<ManuallyDrop<Option<Fork>>> = const { Cell::new(ManuallyDrop::new(None)) });

fn ranges() -> Ranges {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn take_fork() -> Option<Fork> {
    ManuallyDrop::into_inner(FORK.take())
}

/// The copies are made before the fork, since the parent goes on writing as soon as that has returned.
extern "C" fn before_fork() {
    let ranges = ranges();
    let copy = |range: &Range<usize>| {
        let copy = MappedPages::anywhere(range.len())?;
        // SAFETY: the range is mapped while it is in the list, and the copy is new and as long.
        unsafe {
            std::ptr::copy_nonoverlapping(range.start as *const u8, copy.addresses().start as _, range.len())
        };
        Some((range.start, copy))
    };
    let copies = ranges.iter().filter_map(copy).collect();
    FORK.set(ManuallyDrop::new(Some((ranges, copies))));
}

extern "C" fn in_parent() {
    drop(take_fork());
}

extern "C" fn in_child() {
    let Some((mut ranges, copies)) = take_fork() else { return };
    ranges.clear();
    for (address, copy) in copies {
        // SAFETY: a child of a process that has a session never uses or unmaps the pages that this replaces.
        unsafe { copy.move_to(address) };
    }
}

/// While this lives, a forked child gets a copy of the pages. It must be dropped before they are unmapped.
pub struct CopiedOnFork(Range<usize>);

impl CopiedOnFork {
    pub fn new(pages: &MappedPages) -> Self {
        static WATCH: Once = Once::new();
        // SAFETY: the library is never unloaded, and glibc's allocator works in all three handlers.
        WATCH.call_once(|| unsafe {
            libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        });
        ranges().push(pages.addresses());
        Self(pages.addresses())
    }
}

impl Drop for CopiedOnFork {
    fn drop(&mut self) {
        ranges().retain(|range| *range != self.0);
    }
}
