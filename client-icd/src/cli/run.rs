//! `telecl run`: points the system's loader at TeleCL's library alone, then becomes the program.

use std::ffi::{OsStr, OsString};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use clap::ArgMatches;
use telecl::settings::{PREFIX, Settings};
use telecl::{farm, setup};
use telecl_cli::settings::as_variables;

use crate::output::{NO_SERVERS, complain};
use crate::{library, sys};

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
    let mut command = sys::command(program);
    sys::show_only(&library::find()?, &mut command)?;
    command.envs(as_variables::<Settings>(PREFIX, flags));
    Ok(command)
}
