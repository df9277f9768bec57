//! Making lists of paths for Landlock's rules.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

/// What is in a folder, or nothing if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The paths that match a pattern, in which a `*` at the end stands for the rest of a name.
pub fn expand(pattern: &Path) -> Vec<PathBuf> {
    let start = pattern.file_name().and_then(OsStr::to_str).and_then(|name| name.strip_suffix('*'));
    let Some((folder, start)) = pattern.parent().zip(start) else { return vec![pattern.into()] };
    let matches = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    entries(folder).filter(matches).collect()
}

/// The paths that cover `path` except for the `secrets` in it. Landlock has no rule that denies, so a folder that
/// holds a secret is replaced by its other entries.
pub fn without(path: PathBuf, secrets: &[PathBuf]) -> Vec<PathBuf> {
    if secrets.iter().any(|secret| path.starts_with(secret)) {
        Vec::new()
    } else if secrets.iter().any(|secret| secret.starts_with(&path)) {
        entries(&path).filter(|entry| !entry.is_symlink()).flat_map(|entry| without(entry, secrets)).collect()
    } else {
        vec![path]
    }
}
