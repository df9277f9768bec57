//! The `.icd` files that name TeleCL's library.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use telecl::setup::{Readers, replace_file};

pub const ICD_FILE: &str = "telecl.icd";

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
