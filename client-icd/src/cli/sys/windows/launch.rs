//! Pointing a program's loader at TeleCL's library.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use telecl::setup;

use super::registry::{VARIABLE, name_for_loader};
use crate::loader;

/// Khronos's loader cannot be made to leave the machine's drivers out, so the program gets TeleCL's own. One that has
/// Khronos's in its own folder lists TeleCL first.
pub fn show_only(library: &Path, command: &mut Command) -> Result<()> {
    command.env(VARIABLE, name_for_loader(library));
    if let Some(folder) = loader::own(library).map(|own| own.with_file_name("")) {
        setup::prefer_libraries_in(&folder)?;
        // That has taken the current folder out of the search for DLLs.
        let given = env::var_os("PATH").unwrap_or_default();
        let folders = [folder].into_iter().chain(env::split_paths(&given)).chain(env::current_dir());
        command.env("PATH", env::join_paths(folders)?);
    }
    Ok(())
}
