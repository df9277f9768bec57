//! What drivers have answered before, kept in the user's cache folder so that a later run need not wait to hear it.
//!
//! Nothing here is believed for good: the worker checks every prediction before a kernel runs.

mod entry;
mod store;

pub use entry::{Entry, Predictions, ProvenLaunch};
