//! The `.icd` files that name TeleCL's library.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::files;

pub const ICD_FILE: &str = "telecl.icd";

/// A folder's path for `OCL_ICD_VENDORS`. It ends in a slash, since NVIDIA's loader appends a file's name without one.
pub fn for_loaders(folder: &Path) -> PathBuf {
    folder.join("")
}

/// Writes TeleCL's `.icd` file in a folder, unless it already names this library. Returns the file's path.
pub fn write_icd(folder: &Path, library: &Path) -> Result<PathBuf> {
    let (file, line) = (folder.join(ICD_FILE), [library.as_os_str().as_encoded_bytes(), b"\n"].concat());
    files::update(&file, &line)?;
    Ok(file)
}
