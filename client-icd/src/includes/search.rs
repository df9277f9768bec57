//! Finding the file that a name stands for, in the order in which the driver would search this machine.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io::ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
use std::path::{Component, Path, PathBuf, is_separator};

use bytes::Bytes;
use telecl_proto::v1::Dialect;

use super::drivers_own::{self, OPENCL_HEADERS};
use super::options::{Argument, FOLDER_FLAGS, SOURCE_FLAG};
use crate::sys::files::{FileId, path, path_bytes, root_len};

/// Where clang looks last, unless the driver tells it not to.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/include", "/usr/include"];

/// A folder or a file, under the name that the compiler would know it by.
#[derive(Clone)]
pub struct Location {
    pub path: PathBuf,
    /// The path lies in a folder that the driver makes for the embedded headers.
    is_embedded: bool,
}

impl Location {
    pub fn on_disk(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), is_embedded: false }
    }

    pub fn folder(&self) -> Self {
        let bytes = path_bytes(&self.path);
        let slash = bytes.iter().rposition(|&byte| is_separator(byte.into()));
        Self { path: path(slash.map_or(b".", |slash| &bytes[..slash.max(root_len(bytes))])).into(), ..*self }
    }
}

/// What makes two names the same file or folder.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    OnDisk(FileId),
    Embedded(PathBuf),
}

impl Identity {
    fn of(path: &Path, metadata: &Metadata) -> Self {
        Self::OnDisk(FileId::of(path, metadata))
    }
}

pub struct Found {
    pub location: Location,
    pub identity: Identity,
    /// The text of an embedded header.
    pub text: Option<Bytes>,
    /// The place in the search at which an `#include_next` in this file starts, if the search found the file.
    pub next: Option<usize>,
}

pub struct Search<'a> {
    /// The folder at which relative paths start.
    pub current: &'a Path,
    /// `current` as an absolute path.
    root: PathBuf,
    /// The folders that the options name.
    pub given: Vec<Location>,
    folders: Vec<Location>,
    /// How many of the first folders serve only names in quotes.
    for_quotes: usize,
    embedded: HashMap<PathBuf, Bytes>,
    /// The folder that the driver takes the program's source to be in, if it is one of this machine's.
    pub source_folder: Option<Location>,
    /// The embedded headers lie in the current folder.
    is_overlaid: bool,
    /// A file on disk comes before an embedded header of the same name.
    has_embedded_headers_last: bool,
    has_system_folders: bool,
}

impl<'a> Search<'a> {
    pub fn new(
        arguments: &[Argument],
        embedded: &[(Bytes, Bytes)],
        dialect: &Dialect,
        current: &'a Path,
    ) -> Self {
        let root = std::path::absolute(current).unwrap_or_else(|_| current.into());
        // Of two embedded headers with one name, the specification asks for the first.
        let embedded: HashMap<_, _> = embedded
            .iter()
            .rev()
            .map(|(name, text)| (normalize(&root.join(path(name))), text.clone()))
            .collect();
        let is_last = dialect.searches_embedded_headers_last;
        let is_overlaid = dialect.has_source_in_current_folder && !is_last;
        let given = |flag| arguments.iter().filter(move |argument| argument.flag == flag);
        let [quoted, included, system, after] =
            FOLDER_FLAGS.map(|flag| given(flag).map(|argument| Location::on_disk(path(&argument.value))));
        let is_first = dialect.searches_current_folder_first;
        let has_system_folder =
            |folder: &&&str| dialect.searches_system_folders && Path::new(folder).is_absolute();
        let rest = (is_first.then(|| Location::on_disk(".")).into_iter().chain(included))
            .chain((!is_first).then(|| Location::on_disk(&root)))
            .chain(system)
            .chain(SYSTEM_FOLDERS.iter().filter(has_system_folder).map(Location::on_disk))
            .chain(after);

        let mut folders = distinct(quoted, current);
        let for_quotes = folders.len();
        folders.extend(distinct(rest, current));
        if !is_overlaid && !embedded.is_empty() {
            let place = if is_last { folders.len() } else { for_quotes };
            folders.insert(place, Location { path: ".".into(), is_embedded: true });
        }
        let given = FOLDER_FLAGS.into_iter().flat_map(given);
        let given = distinct(given.map(|argument| Location::on_disk(path(&argument.value))), current);
        let source = arguments.iter().rfind(|argument| argument.flag == SOURCE_FLAG);
        let source_folder = (source.map(|source| Location::on_disk(path(&source.value)).folder()))
            .or_else(|| dialect.has_source_in_current_folder.then(|| Location::on_disk(".")));
        Self {
            current,
            root,
            given,
            folders,
            for_quotes,
            embedded,
            source_folder,
            is_overlaid,
            has_embedded_headers_last: is_last,
            has_system_folders: dialect.searches_system_folders,
        }
    }

    /// Whether a name can safely be left to the driver. It must be one of the driver's own headers, and the driver must
    /// not be able to find another file of that name in the server's system folders.
    pub fn is_drivers_own(&self, name: &[u8]) -> bool {
        drivers_own::number(name).is_some_and(|number| number < OPENCL_HEADERS || !self.has_system_folders)
    }

    pub fn folder_count(&self) -> usize {
        self.folders.len()
    }

    /// Finds a header. `name` has its quotes or angle brackets. `beside` is the including file's folder, and `next`
    /// is where an `#include_next` in that file starts. An error says why the compiler's own search would have
    /// failed.
    pub fn find(
        &self,
        name: &[u8],
        beside: Option<&Location>,
        next: Option<usize>,
        is_next: bool,
    ) -> Result<Option<Found>, String> {
        let (is_quoted, name) = (name[0] == b'"', path(inside(name)));
        if name.is_absolute() {
            let embedded = || self.look_at(Location { path: name.into(), is_embedded: true }, None);
            let found = self.look_at(Location::on_disk(name), None)?;
            return if found.is_none() && !self.embedded.is_empty() { embedded() } else { Ok(found) };
        }
        // A file that is found beside another has the same place in the search.
        let resumed = next.filter(|_| is_next);
        let beside = beside.filter(|_| is_quoted && resumed.is_none()).map(|folder| (folder, next));
        let first = resumed.unwrap_or(if is_quoted { 0 } else { self.for_quotes });
        let listed = self.folders.iter().zip(1..).skip(first).map(|(folder, next)| (folder, Some(next)));
        for (folder, next) in beside.into_iter().chain(listed) {
            if let Some(found) = self.look_at(Location { path: folder.path.join(name), ..*folder }, next)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// As `find`, for `#embed` and `__has_embed`. Clang looks for their files only beside the file that names them
    /// and in the current folder, and for a relative name in angle brackets nowhere.
    pub fn find_data(&self, name: &[u8], beside: Option<&Location>) -> Result<Option<Found>, String> {
        let (current, relative) = (Location::on_disk("."), path(inside(name)));
        if relative.is_absolute() {
            return self.find(name, None, None, false);
        }
        let folders = beside.into_iter().chain([&current]).filter(|_| name[0] == b'"');
        let look_in =
            |folder: &Location| self.look_at(Location { path: folder.path.join(relative), ..*folder }, None);
        folders.map(look_in).find_map(Result::transpose).transpose()
    }

    fn look_at(&self, location: Location, next: Option<usize>) -> Result<Option<Found>, String> {
        let is_absolute = location.path.is_absolute() && !self.has_embedded_headers_last;
        let may_be_embedded = location.is_embedded || self.is_overlaid || is_absolute;
        if may_be_embedded && !self.embedded.is_empty() {
            let key = normalize(&self.root.join(&location.path));
            if let Some(text) = self.embedded.get(&key) {
                return Ok(Some(Found {
                    location,
                    identity: Identity::Embedded(key),
                    text: Some(text.clone()),
                    next,
                }));
            } else if location.is_embedded {
                return Ok(None);
            }
        }
        let path = self.current.join(&location.path);
        match path.metadata() {
            Ok(metadata) if metadata.is_dir() => Ok(None),
            Ok(metadata) => {
                Ok(Some(Found { location, identity: Identity::of(&path, &metadata), text: None, next }))
            }
            Err(error)
                if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput) =>
            {
                Ok(None)
            }
            Err(error) => Err(format!("{} cannot be opened: {error}", location.path.display())),
        }
    }

    pub fn identify(&self, folder: &Location) -> Identity {
        let path = self.current.join(&folder.path);
        match path.metadata() {
            Ok(metadata) if !folder.is_embedded => Identity::of(&path, &metadata),
            _ => Identity::Embedded(normalize(&self.root.join(&folder.path))),
        }
    }
}

/// Drops the folders that do not exist, and those that occur earlier under any name.
fn distinct(folders: impl Iterator<Item = Location>, current: &Path) -> Vec<Location> {
    let mut seen = HashSet::new();
    let is_new = |folder: &Location| {
        let path = current.join(&folder.path);
        !folder.path.as_os_str().is_empty()
            && path.metadata().is_ok_and(|it| it.is_dir() && seen.insert(Identity::of(&path, &it)))
    };
    folders.filter(is_new).collect()
}

/// A header's name without its quotes or angle brackets.
pub fn inside(name: &[u8]) -> &[u8] {
    &name[1..name.len() - 1]
}

/// Removes `.` and `..` from an absolute path, as if there were no links.
fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            Component::CurDir => {}
            _ => normal.push(part),
        }
    }
    normal
}
