//! One allocation of SVM or USM, which is a part of a slab.

use std::ops::Range;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::ClResult;
use telecl_proto::mirror::PAGE;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{SlabKind, Span};

use super::slab::{ALIGNMENT, Class, Slab};
use crate::host::{HostPtr, Tracking};

/// The room that an allocation takes in its slab. A pointer to where one allocation ends and the next starts makes a
/// launch reach both, which would be costly for large ones. So those are followed by a gap.
pub(super) fn with_padding(size: usize) -> usize {
    (size + usize::from(size >= 2 * PAGE)).next_multiple_of(ALIGNMENT)
}

/// Its range is handed out again only once the program has freed it and no unfinished command can reach it.
pub struct Allocation {
    pub(super) slab: Arc<Slab>,
    pub range: Range<usize>,
    /// Whether it is coarse-grained, and no kernel writes it.
    pub is_read_only: bool,
}

impl Allocation {
    pub fn class(&self) -> Class {
        self.slab.class
    }

    pub fn kind(&self) -> SlabKind {
        self.slab.class.kind
    }

    /// The client's copy of the memory, from `address` on. The pointer keeps the slab's pages mapped.
    pub fn shadow(&self, address: usize) -> ClResult<HostPtr> {
        self.slab.shadow.as_ref().ok_or(CL_INVALID_VALUE)?.advance(address - self.slab.range.start)
    }

    /// For coarse-grained memory: how to find the changed pages from `address` on.
    pub fn tracking(&self, address: usize) -> Option<Tracking> {
        let digests = self.slab.digests.clone()?;
        Some(Tracking {
            digests,
            offset: address - self.slab.range.start,
            mirror: Some(address),
            is_stale: false,
        })
    }

    /// Has both sides forget what these coarse-grained pages held, since the client's copy has changed without being sent.
    pub fn forget(&self, range: &Range<usize>) {
        if let Some(digests) = &self.slab.digests {
            digests.forget(self.slab.offsets(range));
            self.slab.session().tell(Body::Forget(span(range)));
        }
    }

    pub fn padded(&self) -> Range<usize> {
        self.range.start..(self.range.start + with_padding(self.range.len())).min(self.slab.range.end)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.slab.free.lock().give(self.padded());
    }
}

pub(super) fn span(range: &Range<usize>) -> Span {
    Span { address: range.start as u64, size: range.len() as u64 }
}
