//! An open folder whose contents a worker controls. Nothing here follows a symbolic link, so nothing outside is reached.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

const OPEN: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Folder(OwnedFd);

pub struct Entry {
    pub name: CString,
    pub is_folder: bool,
    /// The room that it takes on the disk.
    pub bytes: u64,
    /// When it was last changed or, for a file, read.
    pub used: SystemTime,
}

impl Folder {
    /// `path` itself is trusted.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(fs::open(path, OPEN, Mode::empty())?))
    }

    pub fn enter(&self, name: &CStr) -> io::Result<Self> {
        Ok(Self(fs::openat(&self.0, name, OPEN | OFlags::NOFOLLOW, Mode::empty())?))
    }

    /// Passes over what cannot be read, since others add and remove entries meanwhile.
    pub fn entries(&self) -> impl Iterator<Item = Entry> {
        let listed = fs::Dir::read_from(&self.0).into_iter().flatten().map_while(Result::ok);
        listed.filter(|entry| ![c".", c".."].contains(&entry.file_name())).filter_map(|entry| {
            let found = fs::statat(&self.0, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).ok()?;
            let is_folder = FileType::from_raw_mode(found.st_mode) == FileType::Directory;
            let time = |seconds: i64, nanos| {
                let since_epoch = Duration::new(seconds.clamp(0, 1 << 40) as u64, nanos as u32);
                SystemTime::UNIX_EPOCH + since_epoch
            };
            let (changed, read) =
                (time(found.st_mtime, found.st_mtime_nsec), time(found.st_atime, found.st_atime_nsec));
            let used = if is_folder { changed } else { changed.max(read) };
            Some(Entry {
                name: entry.file_name().into(),
                is_folder,
                bytes: found.st_blocks as u64 * 512,
                used,
            })
        })
    }

    pub fn remove_file(&self, name: &CStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::empty())?)
    }

    pub fn remove_empty_folder(&self, name: &CStr) -> io::Result<()> {
        Ok(fs::unlinkat(&self.0, name, AtFlags::REMOVEDIR)?)
    }

    pub fn rename(&self, from: &CStr, to: &CStr) -> io::Result<()> {
        Ok(fs::renameat(&self.0, from, &self.0, to)?)
    }
}
