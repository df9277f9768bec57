//! The program's files, as the search for headers needs them, and the library's own.

use std::ffi::OsStr;
use std::fs::{File, Metadata, OpenOptions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::process::{Resource, geteuid, getrlimit};
use telecl_proto::sys::descriptor::above_stdio;

/// The same for every name of one file or folder, and different for any other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(_: &Path, metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// The path that these bytes of a source or an option spell.
pub fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Whether two spellings of a part of a path mean the same.
pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    one == other
}

/// How many of a path's first bytes are its root, if it has one.
pub fn root_len(_: &[u8]) -> usize {
    1
}

pub fn is_null_device(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == Path::new("/dev/null"))
}

/// Opens a file for reading. If it is a pipe, neither this nor a read waits for a writer.
pub fn open_without_blocking(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Opens a plain file that only this user can have written, or creates one that only this user can read.
pub fn open_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.mode(0o600).custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW).open(path)?;
    let file = File::from(above_stdio(file.into())?);
    let found = file.metadata()?;
    let is_private = found.is_file() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
    if is_private { Ok(file) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// A new file in the folder for temporary files. It has no name, and goes when it is closed.
pub fn temporary() -> io::Result<File> {
    above_stdio(tempfile::tempfile()?.into()).map(File::from)
}

/// As `temporary`, with its disk set aside, so that no write to a mapping of it can fail. It leaves a tenth of the
/// disk, or 4 GiB if that is less, for the program's own files.
pub fn temporary_with_room(len: u64) -> io::Result<File> {
    let file = (len <= largest_file()).then(temporary).ok_or(io::ErrorKind::FileTooLarge)??;
    let disk = rustix::fs::fstatvfs(&file)?;
    let [free, all] = [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    if free.saturating_sub(len) < (all / 10).min(4 << 30) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len)?;
    Ok(file)
}

/// The largest file that this process may write. Writing beyond it raises a signal that ends the process.
pub fn largest_file() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}
