//! Memory on the host that transfers read and write: the program's own, and pages that the library maps for it.

mod pages;
mod region;
mod tracking;

pub use pages::{Pages, SCANS};
pub use region::{HostPtr, HostRegion, may_have_alias};
pub use tracking::Tracking;
