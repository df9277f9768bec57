//! Finding TeleCL's library, and the `.icd` files that name it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use telecl::setup::{Readers, replace_file};

const LIBRARY: &str = "libtelecl.so";
pub const ICD_FILE: &str = "telecl.icd";

pub fn find() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    let places = [".", "../lib/telecl", "../lib"].map(|folder| program.with_file_name(folder).join(LIBRARY));
    places.iter().find_map(|place| place.canonicalize().ok()).with_context(|| {
        format!(
            "{LIBRARY} is not beside {} or in ../lib/telecl: `cargo install` leaves it out, so use `make install` or a package",
            program.display()
        )
    })
}

/// A folder's path for `OCL_ICD_VENDORS`. It ends in a slash, since NVIDIA's loader appends a file's name without one.
pub fn for_loaders(folder: &Path) -> PathBuf {
    folder.join("")
}

/// Writes TeleCL's `.icd` file in a folder, unless it already names this library. Returns the file's path.
pub fn write_icd(folder: &Path, library: &Path) -> Result<PathBuf> {
    let (file, line) = (folder.join(ICD_FILE), [library.as_os_str().as_encoded_bytes(), b"\n"].concat());
    if !fs::read(&file).is_ok_and(|text| text == line) {
        fs::create_dir_all(folder)?;
        replace_file(&file, &line, Readers::All)?;
    }
    Ok(file)
}
