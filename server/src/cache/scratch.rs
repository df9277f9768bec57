//! The scratch folder that the front makes for each worker, and removes after it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::layout::{SCRATCH, link_in};
use crate::state::StateDir;
use crate::sys::files::{remove_untrusted_tree, symlink};

/// A scratch folder is locked well within this time of being made, so an older one with no lock is abandoned.
const LOCKING_TIME: Duration = Duration::from_secs(10);

/// A worker's scratch folder, which is removed when this is dropped.
pub struct Scratch {
    folder: PathBuf,
    /// The lock shows other servers of the same state directory that the folder is in use.
    _lock: File,
}

impl Scratch {
    pub fn new(state: &StateDir, cache: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("").rand_bytes(10).tempdir_in(state.folder(SCRATCH)?)?;
        let lock = File::open(folder.path())?;
        // Where the file system has no locks, `remove_abandoned` removes nothing.
        let _ = lock.try_lock();
        symlink(cache, link_in(folder.path()))?;
        Ok(Self { folder: folder.keep(), _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Removes the scratch folders that a killed server has left.
    pub fn remove_abandoned(state: &StateDir) {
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
        // The worker has written there.
        remove_untrusted_tree(scratch);
    }
}
