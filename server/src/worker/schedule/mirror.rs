//! The record of what the client's copy of coarse-grained SVM holds, as one transfer uses it.

use std::ops::Range;
use std::sync::Arc;

use telecl_proto::mirror::{Digests, PageDiff};
use telecl_proto::raw::RawBytes;

/// The part of a slab's digests that stands for the client's side of a transfer.
pub struct Mirror {
    pub digests: Arc<Digests>,
    pub range: Range<usize>,
}

impl Mirror {
    /// Has the whole range travel next time.
    pub fn forget(&self) {
        self.digests.forget(self.range.clone());
    }

    pub(super) fn diff(&self) -> PageDiff {
        PageDiff::new(self.digests.clone(), self.range.clone())
    }

    /// Notes the runs that the client has sent, whose bytes follow each other in `packed`.
    pub(super) fn record(&self, runs: &[Range<usize>], mut packed: RawBytes) {
        for run in runs {
            self.digests.record_from(self.range.start + run.start, packed.split_off(run.len()));
        }
    }
}
