//! Learning from the kernel which pages of a range have been written, so that only those need comparing.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::sys::WriteTracker;

/// A value that keeps a range of memory mapped for as long as it lives.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// Watches a range of private, anonymous memory for writes.
pub struct Watch {
    range: Range<usize>,
    tracker: Arc<WriteTracker>,
    _owner: Owner,
}

impl Watch {
    /// Says whether the kernel and its system-call filter allow watching, and keeps the descriptors that watching
    /// needs open for the rest of the process's life. A worker calls this before it is confined. The client library
    /// must not call it, since it may hold no descriptor while the program has no context.
    pub fn is_possible() -> bool {
        static KEPT: OnceLock<Option<Arc<WriteTracker>>> = OnceLock::new();
        KEPT.get_or_init(WriteTracker::shared).is_some()
    }

    /// `owner` must keep `range` mapped. Returns `None` if the kernel cannot watch it, or it is not whole pages.
    pub fn new(range: Range<usize>, owner: Owner) -> Option<Self> {
        let tracker = WriteTracker::shared()?;
        tracker.register(&range).then(|| Self { range, tracker, _owner: owner })
    }

    /// Reports, as offsets, the pages around these offsets that may have been written since they were last
    /// protected. With `protect` they are protected again, and the next write to each costs a page fault.
    pub(super) fn written(&self, offsets: Range<usize>, protect: bool, mut report: impl FnMut(Range<usize>)) {
        let start = self.range.start;
        let addresses = start + offsets.start..self.range.end.min(start + offsets.end);
        self.tracker.scan(addresses, protect, |written| report(written.start - start..written.end - start));
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.tracker.unregister(&self.range);
    }
}
