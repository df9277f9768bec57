//! Keeps an identity's cache within `cache_size`, by removing what has been unused for longest.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::path::Path;

use super::layout::{CONTENT, INCLUDES};
use crate::sys::folder::{Entry, Folder};

/// Folders below this depth are not looked into.
const DEPTH: usize = 64;

/// Even an empty file takes room, and this also bounds how many there can be.
const LEAST_BYTES: u64 = 4096;

/// The most files that one pass chooses among, beyond as many as fit in the cache. It bounds the memory of a pass.
const EXCESS_FILES: u64 = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    /// The identity has no session.
    Idle,
    /// A driver may still need any of its files, as PoCL does to give a program's binary.
    InUse,
}

/// Keeps compilers' files from being removed until the result is dropped. A session holds it, on whichever server.
pub fn hold(cache: &Path) -> std::io::Result<File> {
    File::open(cache).and_then(|folder| folder.lock_shared().map(|()| folder))
}

/// How much a worker may add to a cache of this size between two trims.
pub fn headroom(cache_size: u64) -> u64 {
    cache_size / 8
}

/// What is removed as one: a file, or a whole folder of staged headers, which is only right if it is complete.
struct Item {
    /// The names that lead to its folder.
    place: Vec<CString>,
    entry: Entry,
}

#[derive(Default)]
struct Listing {
    items: Vec<Item>,
    bytes: u64,
}

/// Removes items until the cache has its headroom free. Failures are passed over, since others may be trimming too.
pub fn trim(cache: &Path, cache_size: u64) {
    let Ok(root) = Folder::open(cache) else { return };
    let (wanted, most_items) = (cache_size - headroom(cache_size), cache_size / LEAST_BYTES + EXCESS_FILES);
    loop {
        let mut listing = Listing::default();
        listing.add(&root, &mut Vec::new(), most_items as usize);
        let Listing { mut items, bytes } = listing;
        if bytes <= wanted {
            return;
        }
        let (was_cut_short, mut left) = (items.len() as u64 >= most_items, bytes);
        let no_sessions = File::open(cache).ok().filter(|folder| folder.try_lock().is_ok());
        let activity = if no_sessions.is_some() { Activity::Idle } else { Activity::InUse };
        items.retain(|item| activity == Activity::Idle || is_in(&item.place, CONTENT));
        items.sort_by_key(|item| item.entry.used);
        for item in &items {
            if left > wanted && remove(&root, &item.place, &item.entry, 0).is_ok() {
                left -= item.entry.bytes;
            }
        }
        if !was_cut_short || left == bytes {
            return;
        }
    }
}

/// Removes what compilers have cached, unless the identity has a session.
pub fn remove_compiled(cache: &Path) {
    let no_sessions = File::open(cache).ok().filter(|folder| folder.try_lock().is_ok());
    let (Ok(root), Some(_)) = (Folder::open(cache), &no_sessions) else { return };
    for top in root.entries().filter(|top| top.is_folder) {
        let (mut listing, mut place) = (Listing::default(), vec![top.name.clone()]);
        if let Some(folder) =
            root.enter(&top.name).ok().filter(|_| !is_in(&place, CONTENT) && !is_in(&place, INCLUDES))
        {
            listing.add(&folder, &mut place, EXCESS_FILES as usize);
        }
        listing.items.iter().for_each(|item| _ = remove(&root, &item.place, &item.entry, 0));
    }
}

fn is_in(place: &[CString], top_folder: &str) -> bool {
    place.first().is_some_and(|name| name.as_bytes() == top_folder.as_bytes())
}

impl Listing {
    fn add(&mut self, folder: &Folder, place: &mut Vec<CString>, most_items: usize) {
        for mut entry in folder.entries() {
            if self.items.len() >= most_items {
                return;
            }
            entry.bytes = entry.bytes.max(LEAST_BYTES);
            let inner =
                (entry.is_folder && place.len() < DEPTH).then(|| folder.enter(&entry.name).ok()).flatten();
            match inner {
                Some(stage) if is_in(place, INCLUDES) => entry.bytes += size_of(&stage, DEPTH),
                Some(inner) => {
                    self.bytes += entry.bytes;
                    place.push(entry.name);
                    self.add(&inner, place, most_items);
                    place.pop();
                    continue;
                }
                None => {}
            }
            self.bytes += entry.bytes;
            self.items.push(Item { place: place.clone(), entry });
        }
    }
}

fn size_of(folder: &Folder, depth: usize) -> u64 {
    let inside = |entry: &Entry| {
        let inner = (entry.is_folder && depth > 0).then(|| folder.enter(&entry.name).ok()).flatten();
        inner.map_or(0, |inner| size_of(&inner, depth - 1))
    };
    folder.entries().map(|entry| entry.bytes.max(LEAST_BYTES) + inside(&entry)).sum()
}

/// Removes an item from `folder`, which is at `depth` on the way to its `place`, and the folders that this empties.
fn remove(folder: &Folder, place: &[CString], entry: &Entry, depth: usize) -> std::io::Result<()> {
    match place.get(depth) {
        Some(name) => {
            remove(&folder.enter(name)?, place, entry, depth + 1)?;
            // Drivers make their top folders only once.
            if depth > 0 {
                let _ = folder.remove_empty_folder(name);
            }
            Ok(())
        }
        None if entry.is_folder => {
            // It loses its name first, so that no build finds a part of it.
            let doomed = CString::new(format!("removed-{}", uuid::Uuid::new_v4()))?;
            folder.rename(&entry.name, &doomed)?;
            remove_tree(folder, &doomed, DEPTH)
        }
        None => folder.remove_file(&entry.name),
    }
}

fn remove_tree(parent: &Folder, name: &CStr, depth: usize) -> std::io::Result<()> {
    let folder = parent.enter(name)?;
    for entry in folder.entries() {
        match entry.is_folder {
            true if depth > 0 => remove_tree(&folder, &entry.name, depth - 1)?,
            _ => folder.remove_file(&entry.name)?,
        }
    }
    parent.remove_empty_folder(name)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, FileTimes};
    use std::time::{Duration, SystemTime};

    use super::*;
    use crate::sys::files::symlink;

    const MIB: u64 = 1 << 20;

    /// Makes a file of 1 MiB. It and its folder were last used that many minutes ago.
    fn add(cache: &Path, name: &str, minutes: u64) {
        let (path, then) = (cache.join(name), SystemTime::now() - Duration::from_secs(60 * minutes));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, vec![1; MIB as usize]).unwrap();
        for path in path.ancestors().take(2) {
            File::open(path)
                .unwrap()
                .set_times(FileTimes::new().set_modified(then).set_accessed(then))
                .unwrap();
        }
    }

    fn left<const N: usize>(files: [(&str, u64); N], cache_size: u64, activity: Activity) -> [bool; N] {
        let cache = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, minutes)| add(cache.path(), name, *minutes));
        let _session = (activity == Activity::InUse).then(|| hold(cache.path()).unwrap());
        trim(cache.path(), cache_size);
        files.map(|(name, _)| cache.path().join(name).exists())
    }

    #[test]
    fn what_has_been_unused_for_longest_goes_first() {
        let files = [("content-1/a/a", 40), ("pocl/b/b", 30), ("content-1/c/c", 20), ("pocl/d/d", 15)];
        assert_eq!(left(files, 5 * MIB, Activity::Idle), [true; 4]);
        assert_eq!(left(files, 3 * MIB, Activity::Idle), [false, false, true, true]);
    }

    #[test]
    fn a_compilers_files_stay_while_there_is_a_session() {
        let files = [("pocl/a/a", 9999), ("content-1/b/b", 1)];
        assert_eq!(left(files, MIB, Activity::InUse), [true, false]);
        assert_eq!(left(files, MIB, Activity::Idle), [false, false]);
    }

    #[test]
    fn compilers_files_can_be_removed_alone_once_there_is_no_session() {
        let (cache, names) = (tempfile::tempdir().unwrap(), ["pocl/a/a", "content-1/b/b", "includes/c/c"]);
        names.iter().for_each(|name| add(cache.path(), name, 1));
        let left = || {
            remove_compiled(cache.path());
            names.map(|name| cache.path().join(name).exists())
        };
        let session = hold(cache.path()).unwrap();
        assert_eq!(left(), [true; 3]);
        drop(session);
        assert_eq!(left(), [false, true, true]);
    }

    #[test]
    fn staged_headers_go_all_together() {
        let files = [("includes/old/a.h", 30), ("includes/old/b.h", 30), ("includes/new/a.h", 20)];
        assert_eq!(left(files, 3 * MIB, Activity::Idle), [false, false, true]);
    }

    #[test]
    fn links_are_not_followed() {
        let (cache, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        add(outside.path(), "kept/file", 99);
        add(cache.path(), "includes/stage/a.h", 50);
        for link in [CONTENT, "includes/link", "includes/stage/link"] {
            symlink(outside.path(), cache.path().join(link)).unwrap();
        }
        trim(cache.path(), 0);
        assert!(outside.path().join("kept/file").exists());
        assert_eq!(fs::read_dir(cache.path().join(INCLUDES)).unwrap().count(), 0);
    }
}
