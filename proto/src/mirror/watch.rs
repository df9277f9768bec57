//! Learning from the kernel which pages of a range have been written, so that only those need comparing.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rangemap::RangeSet;

use crate::sys::WriteTracker;

/// A value that keeps a range of memory mapped for as long as it lives.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// Watches a range of private, anonymous memory for writes.
pub struct Watch {
    shared: Arc<Shared>,
    reader: usize,
}

/// The kernel reports a write only once, so the watches of one range pass on what they hear.
struct Shared {
    range: Range<usize>,
    tracker: Arc<WriteTracker>,
    /// For each watch, the written offsets that another has been told of.
    missed: Mutex<Vec<RangeSet<usize>>>,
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
        let missed = vec![RangeSet::new()].into();
        let shared = tracker.register(&range).then(|| Shared { range, tracker, missed, _owner: owner })?;
        Some(Self { shared: shared.into(), reader: 0 })
    }

    /// Makes another watch of the same range, which hears of all later writes too.
    pub fn share(&self) -> Self {
        let mut missed = self.shared.missed.lock();
        missed.push(RangeSet::new());
        Self { shared: self.shared.clone(), reader: missed.len() - 1 }
    }

    /// Reports, as offsets, the pages around these offsets that may have been written since they were last
    /// protected. With `protect` they are protected again, and the next write to each costs a page fault.
    pub(super) fn written(&self, offsets: Range<usize>, protect: bool, mut report: impl FnMut(Range<usize>)) {
        let (Shared { range, tracker, .. }, mut missed) = (&*self.shared, self.shared.missed.lock());
        let addresses = range.start + offsets.start..range.end.min(range.start + offsets.end);
        tracker.scan(addresses, protect, |written| {
            let written = written.start - range.start..written.end - range.start;
            let others = missed.iter_mut().enumerate().filter(|(reader, _)| *reader != self.reader);
            others.filter(|_| !written.is_empty()).for_each(|(_, theirs)| theirs.insert(written.clone()));
            report(written);
        });
        let own = &mut missed[self.reader];
        for written in Vec::from_iter(own.overlapping(&offsets).cloned()) {
            own.remove(written.clone());
            report(written);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.tracker.unregister(&self.range);
    }
}
