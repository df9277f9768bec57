//! Taking a snapshot of the session, and restoring one. `snapshot.proto` describes what it holds.

mod clock;
mod contents;
mod plan;
mod restore;
mod take;

pub use restore::restore;
pub use take::{Progress, Snapshots};
