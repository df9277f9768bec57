//! Finding TeleCL's library, and the `.icd` files that name it.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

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

/// A folder as `OCL_ICD_VENDORS` must name it. NVIDIA's loader adds a file's name with no slash between them.
pub fn for_loaders(folder: &Path) -> PathBuf {
    folder.join("")
}

pub fn write_icd(folder: &Path, library: &Path) -> Result<PathBuf> {
    let (file, line) = (folder.join(ICD_FILE), [library.as_os_str().as_encoded_bytes(), b"\n"].concat());
    if !fs::read(&file).is_ok_and(|text| text == line) {
        fs::create_dir_all(folder)?;
        replace(&file, &line, 0o644)?;
    }
    Ok(file)
}

/// Writes a file whole or not at all. If it is a link, the file that it leads to.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop).map_err(|failed| failed.error)?)
}
