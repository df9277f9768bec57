//! Taking a snapshot of the session, and restoring one. `snapshot.proto` describes what it holds.

mod clock;
mod contents;
mod park;
mod parts;
mod plan;
mod restore;
mod take;
mod variables;

pub use park::{park, wake};
pub use parts::Progress;
pub use restore::restore;
pub use take::Snapshots;
