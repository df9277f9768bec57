//! Taking a snapshot of the session, and restoring one. `snapshot.proto` describes what it holds.

mod clock;
mod contents;
mod digester;
mod packing;
mod park;
mod parts;
mod peer;
mod plan;
mod restore;
mod take;
mod variables;

pub use park::{park, wake};
pub use parts::Progress;
pub use plan::obstacle;
pub use restore::{Refused, complete, restore};
pub use take::Snapshots;
