//! Windows.

mod launch;
mod registry;

pub use launch::{command, show_only};
pub use registry::{Scope, check_registration, install, uninstall};
