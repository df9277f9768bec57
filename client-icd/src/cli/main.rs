//! `telecl`: runs programs on TeleCL's devices, and sets this machine up for that.

mod devices;
mod doctor;
mod files;
mod library;
mod loader;
mod login;
mod output;
#[allow(unsafe_code)]
mod probe;
mod run;
mod sys;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use telecl::settings::{ConfigFile, PREFIX, Settings};
use telecl_cli::{manual, settings};

use output::complain;

/// Uses OpenCL devices on other machines.
#[derive(Parser)]
#[command(name = "telecl", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Runs a program that sees TeleCL's platforms only.
    Run {
        #[command(flatten)]
        settings: Settings,
        /// The program and its arguments.
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
        program: Vec<OsString>,
    },
    /// Lists the servers' devices, with their load.
    Devices {
        /// Prints an array with one object for each device.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Saves an invite in the configuration file, which only this user can read, and tries it.
    Login {
        /// The invite, or any other URL. Without it, it is read from stdin, and so stays out of the shell's history.
        url: Option<String>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Takes saved URLs out of the configuration file.
    Logout {
        /// The `HOST:PORT` or the socket of the one to take out [default: all]
        address: Option<String>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Checks each step from this machine to a kernel on a server, and says what to mend.
    Doctor {
        #[command(flatten)]
        settings: Settings,
    },
    /// Makes TeleCL known to the OpenCL loader, so that programs need no `telecl run`.
    Install(sys::Scope),
    /// Undoes `install`.
    Uninstall(sys::Scope),
    /// Runs a kernel and measures the link. Only `doctor` starts this.
    #[command(hide = true)]
    Probe,
    /// Writes the man pages and shell completions under a `share` folder.
    #[command(hide = true)]
    Manual { share: PathBuf },
}

fn program() -> clap::Command {
    settings::explain::<Settings>(PREFIX, Cli::command())
}

fn main() -> ExitCode {
    dispatch(&program().get_matches()).unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn dispatch(matches: &ArgMatches) -> Result<ExitCode> {
    let flags = matches.subcommand().map_or(matches, |(_, flags)| flags);
    let settings = || {
        Settings::misspelt_variables().into_iter().for_each(complain);
        Settings::load(Some(flags))
    };
    match Cli::from_arg_matches(matches)?.command {
        Command::Run { program, .. } => return run::run(&settings()?, flags, &program),
        Command::Devices { json, .. } => return devices::list(&settings()?, json),
        Command::Doctor { .. } => return Ok(doctor::run(flags)),
        Command::Probe => return Ok(probe::run()),
        Command::Login { url, .. } => login::try_out(
            login::save(url, &ConfigFile::load(Some(flags))?, Settings::load(Some(flags)).ok())?,
            settings(),
        ),
        Command::Logout { address, .. } => {
            login::forget(address.as_deref(), &ConfigFile::load(Some(flags))?)?
        }
        Command::Install(scope) => sys::install(&scope)?,
        Command::Uninstall(scope) => sys::uninstall(&scope)?,
        Command::Manual { share } => manual::write(program(), &share)?,
    }
    Ok(ExitCode::SUCCESS)
}
