//! Finding TeleCL's library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;

use anyhow::{Context, Result};
use telecl::setup::real_path;

pub fn find() -> Result<PathBuf> {
    let (program, name) = (std::env::current_exe()?, format!("{DLL_PREFIX}telecl{DLL_SUFFIX}"));
    let places = [".", "../lib/telecl", "../lib"].map(|folder| program.with_file_name(folder).join(&name));
    places.iter().find_map(|place| real_path(place).ok()).with_context(|| {
        format!(
            "{name} is not beside {} or in ../lib/telecl: `cargo install` leaves it out, so use `make install` or a package",
            program.display()
        )
    })
}
