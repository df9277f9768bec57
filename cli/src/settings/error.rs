//! The error for a setting that cannot be read.

use crate::text::printable;

/// Names the flag, variable or key that is wrong. It never quotes a line of a file, since that may hold an invite.
#[derive(Debug, thiserror::Error)]
#[error("{}", printable(.0))]
pub struct Error(pub(super) String);
