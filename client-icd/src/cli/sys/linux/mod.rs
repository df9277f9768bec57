//! Linux, whose loaders read `.icd` files.

mod checks;
mod icd;
mod install;
mod launch;

pub use checks::check_registration;
pub use install::{Scope, install, uninstall};
pub use launch::{command, show_only};
