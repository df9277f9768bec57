//! The system's OpenCL ICD loader, and the `.icd` files through which it finds drivers.

use std::path::{Path, PathBuf};

/// The name by which programs load it.
pub const LOADER: &str = "libOpenCL.so.1";

/// Where loaders look, unless `OCL_ICD_VENDORS` says otherwise.
pub const VENDORS: &str = "/etc/OpenCL/vendors";

/// What to tell a user whose system has no loader.
pub const NO_LOADER: &str =
    "libOpenCL.so.1 cannot be loaded: install an OpenCL loader, such as Debian's ocl-icd-libopencl1";

/// The folder that a loader would read, and each `.icd` file in it with the library that it names.
pub fn icd_files() -> (PathBuf, Vec<(PathBuf, String)>) {
    let chosen = std::env::var_os("OCL_ICD_VENDORS").filter(|path| !path.is_empty());
    let folder = chosen.map_or(VENDORS.into(), PathBuf::from);
    let files = icd_files_in(&folder);
    (folder, files)
}

/// Each `.icd` file in a folder, or the one that the path names, with its library.
pub fn icd_files_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let files =
        entries.chain([folder.into()]).filter(|path| path.extension().is_some_and(|end| end == "icd"));
    let mut named: Vec<_> = files
        .filter_map(|file| Some((file.clone(), std::fs::read_to_string(file).ok()?.trim().into())))
        .collect();
    named.sort();
    named
}
