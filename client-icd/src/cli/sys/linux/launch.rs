//! Pointing a program's loader at TeleCL's library alone.

use std::env;
use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use telecl::setup;
use telecl_cli::sys::cache_folder;

use super::icd;
use crate::loader;

pub fn command(name: &OsStr) -> Command {
    Command::new(name)
}

pub fn show_only(library: &Path, command: &mut Command) -> Result<()> {
    let vendors = icd::for_loaders(&vendors_folder(library)?);
    command.env("OCL_ICD_VENDORS", vendors).env_remove("OCL_ICD_FILENAMES");
    if let Some(own) = loader::substitute(library) {
        // An empty entry would stand for the current folder.
        let given = env::var_os("LD_LIBRARY_PATH").filter(|folders| !folders.is_empty());
        let folders = given.iter().flat_map(env::split_paths).chain([own.with_file_name("")]);
        command.env("LD_LIBRARY_PATH", env::join_paths(folders).context("cannot name TeleCL's own loader")?);
    }
    Ok(())
}

/// A folder whose one `.icd` file names the library. Some loaders take only a folder in `OCL_ICD_VENDORS`. The folder
/// is never removed, since this process is replaced by the program, and later runs use it again.
fn vendors_folder(library: &Path) -> Result<PathBuf> {
    let bases = cache_folder().into_iter().chain(setup::temporary_folders());
    let mut attempts = bases
        .map(|base| folder_in(&base, library).with_context(|| format!("cannot write in {}", base.display())));
    let first = attempts.next().context("no folder for the loader's .icd file")?;
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}

fn folder_in(base: &Path, library: &Path) -> Result<PathBuf> {
    setup::create_private_folder(base)?;
    // Whoever can write there chooses the code that the program loads.
    ensure!(setup::is_own_folder(base)?, "it is not this user's alone");
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let folder = std::path::absolute(base)?.join(format!("vendors-{:016x}", hasher.finish()));
    icd::write_icd(&folder, library).map(|_| folder)
}
