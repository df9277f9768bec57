//! Finding what has changed in memory that both sides have a copy of, so that only changes travel.
//!
//! [`Digests`] finds changed pages, and needs 16 bytes for each page. A [`Twin`] finds changed bytes, and needs
//! a second copy of the memory. If either has a [`Watch`], it compares only the pages that have been written.

mod digests;
mod dirty_pages;
pub mod patch;
pub mod runs;
#[allow(unsafe_code)]
mod twin;
mod watch;

#[doc(hidden)]
pub use digests::PageDiff as Sieve;
pub use digests::{Digests, PageDiff};
pub use patch::changed_lines;
pub use twin::Twin;
pub use watch::{Owner, Watch};

use crate::v1::SlabKind;

/// The unit of tracking, whatever the machine's own page size.
pub const PAGE: usize = 4096;

impl SlabKind {
    /// Whether a program may use this kind of memory without mapping it, so that it needs a [`Twin`].
    pub fn is_twinned(self) -> bool {
        matches!(self, Self::Fine | Self::Host | Self::Shared)
    }

    /// Whether this kind belongs to `cl_intel_unified_shared_memory`.
    pub fn is_unified(self) -> bool {
        matches!(self, Self::Host | Self::Device | Self::Shared)
    }

    /// This kind's bit in a bit set of kinds.
    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}
