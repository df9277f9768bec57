//! A worker's view of its cache: noticing that it has been removed, and replacing it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::layout::link_in;
use crate::sys::files::file_id;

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

    /// Whether each watched path still leads to the folder that it led to at first.
    pub fn is_intact(&self) -> bool {
        let id = |found: io::Result<fs::Metadata>| found.ok().map(file_id);
        let is_same = |(path, open): &(PathBuf, File)| id(fs::metadata(path)) == id(open.metadata());
        self.folders.iter().all(is_same)
    }

    /// Makes the folders anew. They go in the scratch folder, since the removal of the real cache may still be running.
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
