//! The program's files, as the search for headers needs them, and the library's own.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

/// The same for every spelling of one file or folder, in any letter case and through any symbolic link.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileId(PathBuf);

impl FileId {
    pub fn of(path: &Path, _: &Metadata) -> Self {
        Self(path.canonicalize().unwrap_or_else(|_| path.into()))
    }
}

/// The path that these bytes of a source or an option spell. Like clang, it takes them as UTF-8. If they are not, it is
/// a name that no file can have.
pub fn path(bytes: &[u8]) -> &Path {
    Path::new(str::from_utf8(bytes).unwrap_or("?"))
}

pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

/// Whether two spellings of a part of a path mean the same.
pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    String::from_utf8_lossy(one).to_uppercase() == String::from_utf8_lossy(other).to_uppercase()
}

/// How many of a path's first bytes are its root, if it has one.
pub fn root_len(path: &[u8]) -> usize {
    if matches!(path, [_, b':', b'\\' | b'/', ..]) { 3 } else { 1 }
}

pub fn is_null_device(path: &Path) -> bool {
    path.as_os_str().eq_ignore_ascii_case(r"\\.\nul")
        || path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("nul"))
}

/// Opening a pipe never waits on Windows.
pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::open(path)
}

/// Opens or creates a plain file in a folder from `create_private_folder`, whose rights it inherits.
pub fn open_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// A new file in the folder for temporary files. It goes when it is closed.
pub fn temporary() -> io::Result<File> {
    tempfile::tempfile()
}

/// As `temporary`, with its disk set aside, so that no write to a mapping of it can fail.
pub fn temporary_with_room(len: u64) -> io::Result<File> {
    let file = temporary()?;
    file.set_len(len).map(|()| file)
}

/// Windows sets a process no limit on the size of its files.
pub fn largest_file() -> u64 {
    u64::MAX
}
