//! The commands that have made the session's objects, and which memory may have been written since the last snapshot.
//!
//! A record lasts as long as its object does, or as long as another record or a held command needs it.

mod draft;
mod record;
mod records;
mod uses;

pub use draft::Draft;
pub use record::{Change, Record, Role, Storage};
pub use records::{Journal, KeptObjects};
