//! The state directory: its format version, and files that appear in it whole or not at all.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const FORMAT: &str = "1";

pub struct StateDir(PathBuf);

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let state = Self(std::path::absolute(path)?);
        state.folder("")?;
        // What root wrote there, the server could not read.
        if let Some(owner) = fs::metadata(state.path("version")).ok().map(|file| file.uid()) {
            let is_own = owner == rustix::process::geteuid().as_raw();
            ensure!(
                is_own,
                "the state directory {} is user {owner}'s: run this as that user",
                path.display()
            );
        }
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

    /// Makes a folder inside it that only this user can enter.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    /// The text of a file that is made, with mode 0600, by whichever process first needs it.
    pub fn read_or_create(&self, name: &str, make: impl FnOnce() -> Result<String>) -> Result<String> {
        let path = self.path(name);
        if !path.exists() {
            self.create(&path, &make()?).with_context(|| format!("cannot write {}", path.display()))?;
        }
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces a file, or leaves it as it was.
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

fn sync_folder_of(path: &Path) -> io::Result<()> {
    fs::File::open(path.with_file_name(""))?.sync_all()
}
