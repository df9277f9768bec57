//! Which of the client's files may be sent without a source having named them outright.

use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};

/// A search stops at these, and never fails: a folder such as the user's home may hold anything.
const ENTRIES: usize = 50_000;
const FILES: usize = 4_000;
const BYTES: u64 = 32 << 20;

const ENDINGS: [&str; 14] =
    ["cl", "clh", "clcpp", "ocl", "opencl", "h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "def", "c"];

/// Whether a path, relative to an include folder, looks like a source file and is not hidden.
pub fn is_source_like(path: &Path) -> bool {
    let plain = |part| {
        matches!(part, Component::CurDir)
            || matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."))
    };
    let ending = path.extension().and_then(|ending| ending.to_str());
    path.components().all(plain)
        && ending.is_some_and(|ending| ENDINGS.iter().any(|known| known.eq_ignore_ascii_case(ending)))
}

/// The source-like files under `folders`, shallowest first. A link counts only if it leads to such a file.
pub fn sources_under(folders: &[PathBuf]) -> Vec<PathBuf> {
    let mut queue: VecDeque<_> = folders.iter().cloned().collect();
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
