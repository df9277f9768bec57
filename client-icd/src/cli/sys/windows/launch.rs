//! Pointing a program's loader at TeleCL's library.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use telecl::setup;
use telecl_cli::sys::LOADER;

use super::registry::{VARIABLE, enabled_for_all, is_elevated, name_for_loader};
use crate::loader;
use crate::output::complain;

/// Khronos's loader cannot be made to leave the machine's drivers out, so the program gets TeleCL's own. One that has
/// Khronos's in its own folder lists TeleCL first.
pub fn show_only(library: &Path, command: &mut Command) -> Result<()> {
    command.env(VARIABLE, name_for_loader(library));
    let beside = Path::new(command.get_program()).with_file_name(LOADER);
    if beside.is_file() && is_elevated() && enabled_for_all().is_empty() {
        complain(format_args!(
            "an administrator's program that has Khronos's loader as {} sees TeleCL only after `telecl install`",
            beside.display()
        ));
    }
    if let Some(folder) = loader::own(library).map(|own| own.with_file_name("")) {
        setup::prefer_libraries_in(&folder)?;
        // That has taken the current folder out of the search for DLLs.
        let given = env::var_os("PATH").unwrap_or_default();
        let folders = [folder].into_iter().chain(env::split_paths(&given)).chain(env::current_dir());
        command.env("PATH", env::join_paths(folders)?);
    }
    Ok(())
}

/// A command for the program that `cmd` would start by this name. It looks in the current folder first.
pub fn command(name: &OsStr) -> Command {
    let (name, given) = (Path::new(name), env::var_os("PATH").unwrap_or_default());
    let is_bare = name.parent().is_none_or(|folder| folder.as_os_str().is_empty());
    let current = env::current_dir()
        .ok()
        .filter(|_| !is_bare || env::var_os("NoDefaultCurrentDirectoryInExePath").is_none());
    let folders = current.into_iter().chain(env::split_paths(&given).filter(|_| is_bare));
    let spellings = |folder: PathBuf| {
        let path = folder.join(name);
        let ended = ["com", "exe", "bat", "cmd"].map(|ending| {
            let mut text = path.clone().into_os_string();
            text.extend([OsStr::new("."), ending.as_ref()]);
            PathBuf::from(text)
        });
        name.extension().map(|_| path).into_iter().chain(ended)
    };
    Command::new(folders.flat_map(spellings).find(|path| path.is_file()).as_deref().unwrap_or(name))
}
