//! Deciding who gets room on this server: the load that clients are shown, their leases, and new sessions.

mod entry;
mod placement;
mod room;
mod start;

pub use placement::Placement;
pub use start::{Admission, NewSession};
