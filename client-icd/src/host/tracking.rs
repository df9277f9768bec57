//! Connecting a region of host memory to the digests that show which of its pages have changed.

use std::sync::Arc;

use telecl_proto::mirror::{Digests, PageDiff};
use telecl_proto::raw::RawBytes;

/// How the changed pages of a linear region are found.
#[derive(Clone)]
pub struct Tracking {
    pub digests: Arc<Digests>,
    /// Where the region starts in the memory that the digests cover.
    pub offset: usize,
    /// The region's address, if the server keeps digests of it too.
    pub mirror: Option<usize>,
    /// Whether the region was mapped without being read, so that even a page that looks unchanged must be sent.
    pub is_stale: bool,
}

impl Tracking {
    /// Notes that these bytes have come from the server. `at` is their offset in the region.
    pub fn record(&self, at: usize, bytes: RawBytes<'_>) {
        self.digests.record_from(self.offset + at, bytes);
    }

    /// Makes the diff for a write of the region's `len` bytes. The written pages count as handled from now on, so
    /// the write must use this diff.
    pub fn diff(&self, len: usize) -> PageDiff {
        let range = self.offset..self.offset + len;
        if self.is_stale {
            self.digests.forget(range.clone());
        }
        let diff = PageDiff::new(self.digests.clone(), range);
        diff.mark_clean();
        diff
    }
}
