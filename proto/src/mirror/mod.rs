//! Finding what has changed in memory that both sides have a copy of, so that only changes travel.
//!
//! [`Digests`] finds changed pages, at 16 bytes a page. A [`Twin`] finds changed bytes, at the price of
//! a second copy. Both look only at the pages that a [`Watch`] has seen written, where there is one.

mod digests;
pub mod runs;
mod suspects;
#[allow(unsafe_code)]
mod twin;
#[allow(unsafe_code)]
mod watch;

pub use digests::{Digests, Sieve};
pub use twin::Twin;
pub use watch::Watch;

use crate::v1::SlabKind;

/// The unit of tracking, whatever the machine's own page size.
pub const PAGE: usize = 4096;

/// What keeps a stretch of memory mapped.
pub type Owner = std::sync::Arc<dyn std::any::Any + Send + Sync>;

impl SlabKind {
    /// Whether the host uses it without mapping it, so that it needs a twin.
    pub fn is_twinned(self) -> bool {
        matches!(self, Self::Fine | Self::Host | Self::Shared)
    }

    /// Whether it belongs to `cl_intel_unified_shared_memory`.
    pub fn is_unified(self) -> bool {
        matches!(self, Self::Host | Self::Device | Self::Shared)
    }

    /// Its place in a set of kinds.
    pub fn bit(self) -> u32 {
        1 << self as u32
    }
}
