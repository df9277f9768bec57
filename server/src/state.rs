//! The state directory: its format version, and files that appear in it whole or not at all.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::sys::files::{create_private_folder, sync_folder_of};
use crate::sys::users::{self, Owner, ROOT};

const FORMAT: &str = "1";

#[derive(Clone)]
pub struct StateDir(PathBuf);

/// The owner of a state directory's files, or of the directory itself if this user cannot enter it. It is `None` for
/// one that has not been used yet.
fn owner_of(path: &Path) -> Option<Owner> {
    let found = match fs::metadata(path.join("version")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => fs::metadata(path),
        found => found,
    };
    found.ok().map(Owner::of)
}

/// If this process is root's, it becomes the user who owns the state directory, so that `sudo telecld` can manage a
/// service. The process must still have only one thread.
pub fn become_owner(path: &Path) -> Result<()> {
    match owner_of(path).or_else(|| fs::metadata(path).ok().map(Owner::of)) {
        Some(owner) if users::current() == ROOT && owner.user != ROOT => {
            users::switch_to(&owner).with_context(|| format!("cannot become the owner of {}", path.display()))
        }
        _ => Ok(()),
    }
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let state = Self(std::path::absolute(path)?);
        // Even root is refused another user's directory, since that user's server could not read what root wrote.
        if let Some(owner) = owner_of(path).filter(|owner| owner.user != users::current()) {
            bail!(
                "the state directory {} is user {}'s: run this as that user or with sudo, or give another --state-dir",
                path.display(),
                owner.user
            );
        }
        state.folder("")?;
        let format = state.read_or_create("version", || Ok(format!("{FORMAT}\n")))?;
        ensure!(
            format.trim() == FORMAT,
            "the state directory {} has format {}, and this telecld reads only {FORMAT}: upgrade it",
            path.display(),
            format.trim()
        );
        Ok(state)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Makes a folder in the state directory that only this user can enter.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        create_private_folder(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// Reads a file. If it does not exist, it is made first, and only this user can read it. Of several processes that
    /// do so at once, all read what one of them has made.
    pub fn read_or_create(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let path = self.path(name);
        if !path.exists() {
            self.create(&path, &make()?).with_context(|| format!("cannot write {}", path.display()))?;
        }
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces a file whole. If that fails, the file is left as it was.
    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        let write = || {
            anyhow::Ok(
                self.draft(text)?
                    .persist(&path)
                    .map_err(|failed| failed.error)
                    .and_then(|_| sync_folder_of(&path))?,
            )
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    fn create(&self, path: &Path, text: &str) -> io::Result<()> {
        match self.draft(text)?.persist_noclobber(path) {
            Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
            _ => sync_folder_of(path),
        }
    }

    fn draft(&self, text: &str) -> io::Result<tempfile::NamedTempFile> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all().map(|()| file)
    }
}
