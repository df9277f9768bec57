//! The OpenCL loader: the system's, or TeleCL's own for a machine that has none.

use std::path::{Path, PathBuf};

use telecl_cli::sys::LOADER;

use crate::probe;

/// TeleCL's own loader, if it has been installed with this library.
pub fn own(library: &Path) -> Option<PathBuf> {
    Some(library.with_file_name("loader").join(LOADER)).filter(|loader| loader.exists())
}

/// TeleCL's own loader, if programs need it.
pub fn substitute(library: &Path) -> Option<PathBuf> {
    own(library).filter(|_| !probe::has_loader())
}
