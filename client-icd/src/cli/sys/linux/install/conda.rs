//! Installing in a conda environment.
//!
//! Such an environment has its own loader, with its own folder of `.icd` files. A user's installation sets
//! `OCL_ICD_VENDORS`, which would hide that folder. So hooks unset the variable while the environment is active.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use telecl::setup::{Readers, replace_file};

/// Where an environment's loader looks, relative to the environment.
pub const VENDORS: &str = "etc/OpenCL/vendors";
/// The paths and texts of the scripts that conda runs on entering and on leaving an environment.
const HOOKS: [(&str, &str); 2] = [
    (
        "etc/conda/activate.d/telecl.sh",
        "# Added by `telecl install`. Lets this environment's OpenCL loader read its own folder.\n\
         case ${OCL_ICD_VENDORS-} in */telecl/vendors | */telecl/vendors/)\n\
         \x20 export _TELECL_VENDORS=\"$OCL_ICD_VENDORS\"\n\
         \x20 unset OCL_ICD_VENDORS\n\
         esac\n",
    ),
    (
        "etc/conda/deactivate.d/telecl.sh",
        "# Added by `telecl install`.\n\
         [ -z \"${_TELECL_VENDORS-}\" ] || export OCL_ICD_VENDORS=\"$_TELECL_VENDORS\"\n\
         unset _TELECL_VENDORS\n",
    ),
];

pub const ADVICE: &str = "A conda environment's own OpenCL drivers are hidden while OCL_ICD_VENDORS is set. \
    To keep them, run this in it: telecl install --vendors \"$CONDA_PREFIX/etc/OpenCL/vendors\"";

/// The hooks of the conda environment whose loader reads this folder, if there is one.
fn hooks_of(vendors: &Path) -> Vec<(PathBuf, &'static str)> {
    let vendors = std::path::absolute(vendors).unwrap_or_default();
    let prefix = vendors
        .ancestors()
        .nth(3)
        .filter(|prefix| vendors.ends_with(VENDORS) && prefix.join("conda-meta").is_dir());
    prefix.into_iter().flat_map(|prefix| HOOKS.map(|(name, text)| (prefix.join(name), text))).collect()
}

/// Does nothing unless `vendors` is a conda environment's folder of `.icd` files.
pub fn add_hooks(vendors: &Path) -> Result<()> {
    let hooks = hooks_of(vendors);
    for (hook, text) in &hooks {
        fs::create_dir_all(hook.with_file_name(""))
            .and_then(|()| replace_file(hook, text.as_bytes(), Readers::All))
            .with_context(|| format!("cannot write {}", hook.display()))?;
    }
    if !hooks.is_empty() {
        println!("From its next activation on, the environment has TeleCL beside its own drivers.");
    }
    Ok(())
}

pub fn remove_hooks(vendors: &Path) -> io::Result<()> {
    hooks_of(vendors)
        .into_iter()
        .map(|(hook, _)| hook)
        .filter(|hook| hook.exists())
        .try_for_each(fs::remove_file)
}
