//! Operations on files that the standard library has no portable form of.

use std::fs::{DirBuilder, File, Metadata};
use std::io;
pub use std::os::unix::fs::symlink;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::process::{Command, Stdio};

/// The configuration file of the packaged service.
pub const SERVICE_CONFIG: &str = "/etc/telecl/telecld.toml";

/// Makes a folder that only this user can enter, and any that are missing above it.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a file's name last through a power cut, by syncing the folder that holds it.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.with_file_name(""))?.sync_all()
}

/// A value that is equal for two paths or open files only if they are the same file.
pub fn file_id(file: Metadata) -> impl Eq {
    (file.dev(), file.ino())
}

/// How much more this user may write to the disk that holds a path.
pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Removes a folder and all that is in it, and ignores any failure. The folders may be nested so deeply that
/// `std::fs::remove_dir_all` would overflow this process's stack.
pub fn remove_untrusted_tree(path: &Path) {
    let _ = Command::new("rm").args(["-rf", "--"]).arg(path).stderr(Stdio::null()).status();
}
