//! The command line.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use telecl_proto::invite::{HostPort, Invite};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::front::authority::Authority;
use crate::front::identity::InviteName;
use crate::settings::{Common, Serve, Settings};
use crate::{front, worker};

/// Serves this machine's OpenCL devices to TeleCL clients.
#[derive(Parser)]
#[command(name = "telecld", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serves every device that the OpenCL loader finds.
    Serve {
        #[command(flatten)]
        serve: Serve,
        #[command(flatten)]
        common: Common,
    },
    /// Prints a URL that lets one client trust this server and be let in. Keep it secret.
    Invite {
        /// Whose invite it is: letters, digits and `.`, `_`, `-`, `@`.
        name: InviteName,
        /// Where the client reaches this server.
        #[arg(long, value_name = "HOST:PORT")]
        address: HostPort,
        /// How long the invite lasts, such as `12h` or `30days`.
        #[arg(long, value_name = "TIME", default_value = "1year", value_parser = humantime::parse_duration)]
        valid_for: Duration,
        #[command(flatten)]
        common: Common,
    },
    /// Runs one session. Only `serve` starts this.
    #[command(hide = true)]
    Worker { cache: PathBuf },
    /// Writes the devices' descriptions to stdout. Only `serve` starts this.
    #[command(hide = true)]
    Describe,
}

pub fn run() -> Result<()> {
    match Cli::parse().command {
        Command::Serve { serve, common } => {
            start_log()?;
            front::serve(Settings::resolve(serve, common)?)
        }
        Command::Invite { name, address, valid_for, common } => {
            let authority = Authority::open(&Settings::resolve(Serve::default(), common)?.state)?;
            let invite =
                Invite { address, pin: authority.pin(), credential: authority.issue(&name, valid_for)? };
            Ok(writeln!(std::io::stdout(), "{}", invite.to_url())?)
        }
        Command::Worker { cache } => worker::run(&cache),
        Command::Describe => worker::describe(),
    }
}

fn start_log() -> Result<()> {
    let filter = match std::env::var("TELECL_LOG") {
        Ok(filter) if !filter.is_empty() => filter.parse().context("TELECL_LOG")?,
        _ => Targets::new().with_default(LevelFilter::INFO),
    };
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(filter).init();
    Ok(())
}
