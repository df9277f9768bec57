//! Writing the files that every user's programs read.

use std::path::Path;
use std::{fs, io};

use telecl::setup::{Readers, replace_file};

/// Writes a file, and makes its folder, unless the file has these bytes already.
pub fn update(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if fs::read(path).is_ok_and(|found| found == bytes) {
        return Ok(());
    }
    fs::create_dir_all(path.with_file_name(""))?;
    replace_file(path, bytes, Readers::All)
}
