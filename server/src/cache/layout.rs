//! The names of the cache's folders.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The folder in the state directory that holds the workers' scratch folders.
pub const SCRATCH: &str = "scratch";
/// The folder in a cache that holds PoCL's compiled kernels.
pub const POCL: &str = "pocl";
/// The folder in a cache that holds the headers which clients have sent.
pub const INCLUDES: &str = "includes";

/// The folder in a cache that holds the data of uploads. The number is the version of its format.
pub const CONTENT: &str = "content-1";

/// The path of an identity's cache within the state directory.
pub fn folder_of(owner: impl Display) -> String {
    format!("cache/{owner}")
}

/// The link in a scratch folder, which is the path that drivers are given for the cache.
pub fn link_in(scratch: &Path) -> PathBuf {
    scratch.join("cache")
}
