//! The files, users and processes with which `telecl` sets a machine up and starts programs.

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;

pub use crate::sys::readers::Readers;

/// What to tell a user whose invite others can read.
pub const HOW_TO_HIDE: &str = "chmod 600 it";

/// The configuration file for all users, if there is one that this user can read.
pub fn system_config() -> Option<PathBuf> {
    Some("/etc/telecl/config.toml".into()).filter(|path| fs::File::open(path).is_ok())
}

/// The one name of a file that exists, in a form that other programs take.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize()
}

pub fn is_root() -> bool {
    geteuid().is_root()
}

/// Folders for this user's files in places that all users can write in, with the preferred one first. They may not
/// exist yet, or may have been made by another user.
pub fn temporary_folders() -> [PathBuf; 2] {
    let own = format!("telecl-{}", geteuid().as_raw());
    [std::env::temp_dir().join(&own), Path::new("/dev/shm").join(own)]
}

/// Makes a folder that only this user can enter, and any that are missing above it.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Whether this is a folder, and not a link to one, that this user owns and no other can write in.
pub fn is_own_folder(path: &Path) -> io::Result<bool> {
    let found = fs::symlink_metadata(path)?;
    Ok(found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0)
}

pub fn is_readable_by_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & 0o044 != 0)
}

/// Writes a file whole or not at all. If the path is a link, it writes the file that the link leads to.
pub fn replace_file(path: &Path, bytes: &[u8], readers: Readers) -> io::Result<()> {
    let mode = match readers {
        Readers::Owner => 0o600,
        Readers::All => 0o644,
        Readers::Unchanged => fs::metadata(path).map_or(0o644, |file| file.mode()),
    };
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
    draft.write_all(bytes)?;
    draft.as_file().set_permissions(Permissions::from_mode(mode))?;
    draft.as_file().sync_all()?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Replaces this process with the command's program. It returns only if that fails.
pub fn exec(command: &mut Command) -> io::Error {
    command.exec()
}
