//! `telecl`: runs programs on TeleCL's devices, and lists those devices.

mod devices;
mod run;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Uses OpenCL devices on other machines. TELECL_SERVERS names the servers.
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
        program: OsString,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Lists the servers' devices.
    Devices {
        /// Prints an array with one object for each device.
        #[arg(long)]
        json: bool,
    },
}

const NO_SERVERS: &str = "no server is set: put the URL that `telecld invite` printed in TELECL_SERVERS";

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run { program, arguments } => run::run(&program, &arguments),
        Command::Devices { json } => devices::list(json),
    };
    result.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn complain(message: impl std::fmt::Display) {
    eprintln!("telecl: {}", telecl_proto::text::printable(message.to_string()));
}
