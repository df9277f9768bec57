//! Finding the files of the OpenCL drivers that are installed, so that the sandbox can allow them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use telecl_cli::sys::VENDORS;

use super::paths::{entries, expand};

/// What a driver that is installed under a prefix of its own may need there.
const IN_PREFIX: &str = "lib* bin include share etc/OpenCL x86_64-* aarch64-*";

/// The `.icd` files that the loader will read, and the places of the drivers that they name.
pub fn find() -> Vec<PathBuf> {
    let list =
        |name| env::var_os(name).map(|list| env::split_paths(&list).collect::<Vec<_>>()).unwrap_or_default();
    let vendors = [list("OCL_ICD_VENDORS"), list("OPENCL_VENDOR_PATH"), vec![VENDORS.into()]].concat();
    let files: Vec<_> = vendors.iter().flat_map(|place| entries(place).chain([place.clone()])).collect();
    let is_icd = |file: &&PathBuf| file.extension().is_some_and(|ending| ending == "icd");
    let named = files
        .iter()
        .filter(is_icd)
        .filter_map(|file| Some(PathBuf::from(fs::read_to_string(file).ok()?.trim())));
    let libraries =
        named.chain(list("OCL_ICD_FILENAMES")).chain(vendors.iter().filter(|place| place.is_file()).cloned());
    let mut paths = [files.clone(), list("LD_LIBRARY_PATH"), list("LD_PRELOAD")].concat();
    for library in
        libraries.filter(|library| library.is_absolute()).filter_map(|library| library.canonicalize().ok())
    {
        let is_lib = |folder: &&Path| folder.file_name().is_some_and(|name| name == "lib" || name == "lib64");
        if let Some(prefix) = library.ancestors().find(is_lib).and_then(Path::parent) {
            paths.extend(IN_PREFIX.split(' ').flat_map(|pattern| expand(&prefix.join(pattern))));
        }
        paths.push(library);
    }
    paths.retain(|path| path.is_absolute());
    paths
}
