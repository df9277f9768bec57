//! The state directory: its format version, and files that appear in it whole or not at all.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

const FORMAT: &str = "1";

pub struct StateDir(PathBuf);

/// That of its files, or of a folder that is closed to this user.
fn owner_of(path: &Path) -> Option<(Uid, Gid)> {
    let found = match fs::metadata(path.join("version")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => fs::metadata(path),
        found => found,
    };
    found.ok().map(|file| (Uid::from_raw(file.uid()), Gid::from_raw(file.gid())))
}

/// Makes root the user whose state directory this is, so that `sudo telecld` manages a service. The process
/// must still have only one thread.
pub fn become_owner(path: &Path) -> Result<()> {
    let folder =
        || fs::metadata(path).ok().map(|found| (Uid::from_raw(found.uid()), Gid::from_raw(found.gid())));
    if let Some((user, group)) =
        owner_of(path).or_else(folder).filter(|(user, _)| geteuid().is_root() && !user.is_root())
    {
        let become_user = || {
            set_thread_groups(&groups_of(user))?;
            set_thread_res_gid(group, group, group)?;
            set_thread_res_uid(user, user, user)
        };
        become_user().with_context(|| format!("cannot become the owner of {}", path.display()))?;
    }
    Ok(())
}

/// They decide which devices the user can open.
fn groups_of(user: Uid) -> Vec<Gid> {
    let listed = std::process::Command::new("id").args(["-G", &user.as_raw().to_string()]).output();
    let text = String::from_utf8(listed.map(|output| output.stdout).unwrap_or_default()).unwrap_or_default();
    text.split_whitespace().filter_map(|group| group.parse().ok()).map(Gid::from_raw).collect()
}

impl StateDir {
    pub fn open(path: &Path) -> Result<Self> {
        let state = Self(std::path::absolute(path)?);
        // What root wrote there, the server could not read.
        if let Some((owner, _)) = owner_of(path).filter(|(owner, _)| *owner != geteuid()) {
            bail!(
                "the state directory {} is user {}'s: run this as that user or with sudo, or give another --state-dir",
                path.display(),
                owner.as_raw()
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
