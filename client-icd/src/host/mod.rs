//! Memory on the host that transfers read and write: the program's own, and pages that the library maps for it.

mod aliases;
mod pages;
mod region;
mod tracking;

pub use aliases::Aliases;
pub use pages::{Pages, SCANS};
pub use region::{HostPtr, HostRegion};
pub use tracking::Tracking;
