//! `telecl run`: points the system's loader at TeleCL's library alone, then becomes the program.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::ArgMatches;
use telecl::settings::{PREFIX, Settings};
use telecl::{farm, setup};
use telecl_cli::settings::as_variables;
use telecl_cli::sys::cache_folder;

use crate::library;
use crate::output::{NO_SERVERS, complain};

/// Returns only if the program cannot be started, with the status that a shell would give, or 69 if it lacks devices
/// that it requires.
pub fn run(settings: &Settings, flags: &ArgMatches, words: &[OsString]) -> Result<ExitCode> {
    if settings.servers.is_empty() {
        complain(NO_SERVERS);
    }
    let (program, arguments) = words.split_first().context("no program is named")?;
    let mut command = command(program, flags)?;
    match settings.require.then(|| farm::await_devices(settings)) {
        Some(Ok(Some(place))) => _ = command.env(farm::PLACE, place.to_string()),
        Some(Err(problem)) => {
            complain(format_args!("{} is not started: {problem}", program.display()));
            return Ok(farm::UNAVAILABLE.into());
        }
        _ => {}
    }
    let error = setup::exec(command.args(arguments));
    complain(format_args!("cannot run {}: {error}", program.display()));
    Ok(ExitCode::from(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
}

/// A command for a program that is to see only TeleCL's platforms, and to inherit the settings of these flags.
pub fn command(program: &OsStr, flags: &ArgMatches) -> Result<Command> {
    let mut command = Command::new(program);
    let vendors = library::for_loaders(&vendors_folder(&library::find()?)?);
    command.env("OCL_ICD_VENDORS", vendors).env_remove("OCL_ICD_FILENAMES");
    command.envs(as_variables::<Settings>(PREFIX, flags));
    Ok(command)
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
    library::write_icd(&folder, library).map(|_| folder)
}
