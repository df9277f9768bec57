//! The last resort for a name that can be predicted only in part: listing folders for the files that fit it. The
//! program has not named these files, so only those that look like sources and are not hidden may be sent.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf, is_separator};
use std::rc::Rc;

use super::search::{Location, Search, inside};
use crate::sys::files::{is_same_name, path, path_bytes};

/// The listing of a folder stops at these limits without an error, since a folder such as the user's home may be huge.
const ENTRIES: usize = 50_000;
const FILES: usize = 4_000;
const BYTES: u64 = 32 << 20;

/// The most folders that one build lists, and the most listed names that it compares.
const LISTINGS: usize = 32;
const COMPARISONS: usize = 1 << 18;

const ENDINGS: [&str; 14] =
    ["cl", "clh", "clcpp", "ocl", "opencl", "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "def", "c"];

/// How a header's name begins and ends, with its quotes or angle brackets.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    start: Vec<u8>,
    end: Vec<u8>,
}

impl Pattern {
    pub fn anything() -> [Self; 2] {
        [b"\"\"", b"<>"].map(|marks| Self { start: marks[..1].into(), end: marks[1..].into() })
    }

    /// The parts of `name` before and after `words`, which may stand for anything. It is `None` if the name has
    /// none of them.
    pub fn around(name: &[u8], words: &[Rc<[u8]>]) -> Option<Self> {
        let places = |word: &[u8]| {
            let starts = (0..name.len()).filter(|&at| name[at..].starts_with(word));
            starts.map(|at| (at, at + word.len())).collect::<Vec<_>>()
        };
        let (starts, ends): (Vec<_>, Vec<_>) = words.iter().flat_map(|word| places(word)).unzip();
        Some(Self {
            start: name[..starts.into_iter().min()?].into(),
            end: name[ends.into_iter().max()?..].into(),
        })
    }

    /// A file's name as the program would spell it, if it fits.
    fn fit(&self, name: &[u8]) -> Option<Vec<u8>> {
        let (start, rest) = name.split_at_checked(self.start.len())?;
        let (middle, end) = rest.split_at(rest.len().checked_sub(self.end.len())?);
        (is_same_name(start, &self.start) && is_same_name(end, &self.end))
            .then(|| [&self.start, middle, &self.end].concat())
    }
}

#[derive(Default)]
pub struct Sweep {
    listings: HashMap<PathBuf, Vec<PathBuf>>,
    comparisons: usize,
}

impl Sweep {
    /// The names that fit `pattern` under the folders that the options give. The current folder and the
    /// including file's folder are listed too if the pattern's beginning is known. If only its ending is known, they
    /// give just the names that are a number followed by that ending.
    pub fn names(
        &mut self,
        pattern: &Pattern,
        search: &Search,
        beside: Option<&Location>,
    ) -> BTreeSet<Vec<u8>> {
        let (open, start) = pattern.start.split_at(1);
        let way =
            &start[..start.iter().rposition(|&byte| is_separator(byte.into())).map_or(0, |slash| slash + 1)];
        let current = Location::on_disk(".");
        let others =
            beside.into_iter().chain([&current]).filter(|_| !start.is_empty() || pattern.end.len() > 1);
        let given = search.given.iter().map(|folder| (folder, false));
        let mut names = BTreeSet::new();
        for (folder, needs_number) in given.chain(others.map(|folder| (folder, start.is_empty()))) {
            let root = search.current.join(&folder.path).join(path(way));
            if !root.is_dir() || (self.listings.len() == LISTINGS && !self.listings.contains_key(&root)) {
                continue;
            }
            let files = self.listings.entry(root.clone()).or_insert_with(|| sources_under(&root));
            let files = &files[..files.len().min(COMPARISONS - self.comparisons)];
            self.comparisons += files.len();
            let close = &pattern.end[pattern.end.len() - 1..];
            let within = files.iter().filter_map(|file| file.strip_prefix(&root).ok());
            let with_slashes =
                |file: &Path| Vec::from_iter(file.iter().map(|part| path_bytes(part.as_ref()))).join(&b'/');
            let spelled =
                within.filter_map(|file| pattern.fit(&[open, way, &with_slashes(file), close].concat()));
            names.extend(spelled.filter(|name| {
                let is_plain = !inside(name).iter().any(|byte| b"\">\r\n".contains(byte));
                let is_number = || {
                    name[1..]
                        .strip_suffix(&pattern.end[..])
                        .is_some_and(|rest| rest.iter().all(u8::is_ascii_digit))
                };
                is_plain && (!needs_number || is_number())
            }));
        }
        names
    }
}

fn is_source_like(name: &Path) -> bool {
    let ending = name.extension().and_then(|ending| ending.to_str());
    !path_bytes(name).starts_with(b".")
        && ending.is_some_and(|ending| ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending)))
}

/// The source-like files under `folder`, shallowest first. A link counts only if it leads to such a file.
fn sources_under(folder: &Path) -> Vec<PathBuf> {
    let mut queue = VecDeque::from([folder.to_owned()]);
    let (mut files, mut entries, mut bytes) = (Vec::new(), 0, 0);
    while let Some(folder) = queue.pop_front().filter(|_| entries < ENTRIES) {
        let mut listed: Vec<_> =
            std::fs::read_dir(folder).into_iter().flatten().flatten().take(ENTRIES - entries).collect();
        entries += listed.len();
        listed.sort_by_key(|entry| entry.file_name());
        for entry in listed.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let to_source = || {
                entry
                    .path()
                    .canonicalize()
                    .is_ok_and(|target| target.file_name().is_some_and(|name| is_source_like(name.as_ref())))
            };
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            let Ok(found) = (if is_link && to_source() { entry.path().metadata() } else { entry.metadata() })
            else {
                continue;
            };
            if found.is_dir() {
                queue.push_back(entry.path());
            } else if found.is_file()
                && is_source_like(entry.file_name().as_ref())
                && files.len() < FILES
                && bytes + found.len() <= BYTES
            {
                bytes += found.len();
                files.push(entry.path());
            }
        }
    }
    files
}
