//! A worker's way to its identity's cache folder, which an operator may remove at any time.
//!
//! Drivers fix their cache's path as they load, and the sandbox allows only the very folder that was there at the
//! start. So drivers are given a link, in a scratch folder of that worker's own. If the cache is removed, the worker
//! replaces the link with a folder that lasts until its session ends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use crate::state::StateDir;

/// In the state directory.
const SCRATCH: &str = "scratch";
/// In a scratch folder.
const LINK: &str = "cache";
/// In a cache folder, for PoCL's compiled kernels.
pub const POCL: &str = "pocl";
/// In a cache folder, for staged headers.
pub const INCLUDES: &str = "includes";

/// A scratch folder is locked well within this time of being made.
const LOCKING_TIME: Duration = Duration::from_secs(10);

/// A disk that cannot take this much is too full for a compiler.
const PROBE_BYTES: usize = 1 << 20;

/// The front's hold on a worker's scratch folder, which is removed when this is dropped.
pub struct Scratch {
    folder: PathBuf,
    /// Shows other servers of the same state directory that it is in use.
    _lock: File,
}

impl Scratch {
    pub fn new(state: &StateDir, cache: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(state.folder(SCRATCH)?)?;
        let lock = File::open(folder.path())?;
        // Where the file system has no locks, `sweep` removes nothing.
        let _ = lock.try_lock();
        symlink(cache, link_in(folder.path()))?;
        Ok(Self { folder: folder.keep(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Removes those that a killed server has left.
    pub fn sweep(state: &StateDir) {
        let is_old = |folder: &File| {
            let changed = folder.metadata().and_then(|found| found.modified());
            changed.is_ok_and(|then| then.elapsed().is_ok_and(|age| age > LOCKING_TIME))
        };
        for path in
            fs::read_dir(state.path(SCRATCH)).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if File::open(&path).is_ok_and(|folder| is_old(&folder) && folder.try_lock().is_ok()) {
                remove(&path);
            }
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

/// Removes a scratch folder. A failure is passed over, since another server may be removing it too.
fn remove(scratch: &Path) {
    if fs::remove_file(link_in(scratch)).and_then(|()| fs::remove_dir(scratch)).is_err() {
        // A worker can nest folders so deeply that `remove_dir_all` would overflow this process's stack.
        let _ = Command::new("rm").args(["-rf", "--"]).arg(scratch).stderr(Stdio::null()).status();
    }
}

/// The path that drivers are given for the cache.
pub fn link_in(scratch: &Path) -> PathBuf {
    scratch.join(LINK)
}

/// The worker's view of the cache.
pub struct Cache {
    link: PathBuf,
    /// The folders that a driver or the worker relies on, and the open directory that each path must still lead to.
    folders: Vec<(PathBuf, File)>,
}

impl Cache {
    /// Watches the cache and those of the folders `inside` it that exist.
    pub fn watch(scratch: &Path, inside: &[&str]) -> Self {
        let link = link_in(scratch);
        let paths = std::iter::once(link.clone()).chain(inside.iter().map(|name| link.join(name)));
        Self {
            folders: paths.filter_map(|path| File::open(&path).ok().map(|open| (path, open))).collect(),
            link,
        }
    }

    pub fn path(&self) -> &Path {
        &self.link
    }

    pub fn is_intact(&self) -> bool {
        let inode = |found: io::Result<fs::Metadata>| found.ok().map(|found| (found.dev(), found.ino()));
        let is_same = |(path, open): &(PathBuf, File)| inode(fs::metadata(path)) == inode(open.metadata());
        self.folders.iter().all(is_same)
    }

    /// Makes the folders anew in the scratch folder, where that cannot get in the way of a removal in progress.
    pub fn replace(&mut self) -> io::Result<()> {
        if self.link.is_symlink() {
            fs::remove_file(&self.link)?;
        }
        for (path, open) in &mut self.folders {
            fs::create_dir_all(&path)?;
            *open = File::open(&path)?;
        }
        Ok(())
    }
}

/// Whether the disk or the disk quota that holds this folder has no room left for a compiler.
pub fn is_full(folder: &Path) -> bool {
    let written = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![1; PROBE_BYTES]));
    written.is_err_and(|error| is_for_lack_of_room(&error))
}

pub fn is_for_lack_of_room(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

pub const FULL: &str = "the server's disk for compiler caches is full: tell its operator";
