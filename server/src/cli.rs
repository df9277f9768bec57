//! The command line.

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use telecl_proto::invite::HostPort;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::front::identity::Name;
use crate::settings::{Common, Serve, Settings, Time};
use crate::{commands, front, worker};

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
        serve: Box<Serve>,
        #[command(flatten)]
        common: Common,
    },
    /// Prints a URL that lets one client trust this server and be let in. Keep it secret.
    Invite {
        /// Whose invite it is: letters, digits and `.`, `_`, `-`, `@`.
        name: Name,
        /// Where the client reaches this server.
        #[arg(long, value_name = "HOST:PORT")]
        address: HostPort,
        /// How long the invite lasts, such as `12h` or `30days`.
        #[arg(long, value_name = "TIME", default_value = "1year")]
        valid_for: Time,
        #[command(flatten)]
        common: Common,
    },
    /// Lists the invites that were made here.
    Invites {
        /// Prints an array with one object for each.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Withdraws every invite and certificate that has been issued to a name, and ends its sessions.
    Revoke {
        name: Name,
        /// Takes a name that is not known here, such as one that another server of a farm has invited.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Lists the running server's sessions, and what each holds.
    Sessions {
        /// Prints an array with one object for each.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Ends a session.
    End {
        /// Its id, or the start of that.
        session: String,
        #[command(flatten)]
        common: Common,
    },
    /// Has the running server admit nobody more, and stop once its sessions have ended.
    Drain {
        /// How long sessions may go on [default: the server's `drain_for`]
        #[arg(long, value_name = "TIME")]
        deadline: Option<Time>,
        /// Returns only once the server has stopped.
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Runs one session. Only `serve` starts this.
    #[command(hide = true)]
    Worker,
    /// Writes the devices' descriptions to stdout. Only `serve` starts this.
    #[command(hide = true)]
    Describe,
}

pub fn run() -> Result<()> {
    match Cli::parse().command {
        Command::Serve { serve, common } => {
            start_log()?;
            front::serve(Settings::resolve(*serve, common)?)
        }
        Command::Invite { name, address, valid_for, common } => {
            commands::invite(&common.state()?, &name, address, valid_for.0)
        }
        Command::Invites { json, common } => commands::list_invites(&common.state()?, json),
        Command::Revoke { name, force, common } => commands::revoke(&common.state()?, &name, force),
        Command::Sessions { json, common } => commands::list_sessions(&common.state()?, json),
        Command::End { session, common } => commands::end_session(&common.state()?, &session),
        Command::Drain { deadline, wait, common } => {
            commands::drain(&common.state()?, deadline.map(|time| time.0), wait)
        }
        Command::Worker => worker::run(),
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
