//! The `telecld` command line. The doc comments on the commands and their fields are the text of `--help`.

mod doctor;
mod invites;
mod log;
mod output;
mod sessions;
mod top;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use telecl_cli::manual;
use telecl_cli::settings::{explain, time};

use self::invites::Destination;
use crate::front::identity::Name;
use crate::front::settings::{Options, PREFIX, Paths, Settings};
use crate::state::{self, StateDir};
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
    ///
    /// In the file, the tables [identities.NAME] and [users.UID] take the keys of [quota], for one invite's
    /// name or one user of a Unix socket.
    #[allow(
        rustdoc::broken_intra_doc_links,
        reason = "this is help text, and the brackets are those of TOML"
    )]
    Serve(Box<Options>),
    /// Checks the drivers, the rights to the devices and the sandbox, and says what to mend.
    Doctor(Box<Options>),
    /// Prints a URL that lets one client trust this server and be let in. Keep it secret.
    Invite {
        /// Whose invite it is: letters, digits and `.`, `_`, `-`, `@`.
        name: Name,
        /// Where the client reaches this server or its farm: `HOST`, `HOST:PORT`, or the name of SRV records. Without a
        /// port, it is the one on which this server listens.
        #[arg(long, value_name = "HOST[:PORT]")]
        address: Destination,
        /// How long the invite lasts, such as `12h` or `30days`.
        #[arg(long, value_name = "TIME", default_value = "1year", value_parser = time)]
        valid_for: Duration,
        #[command(flatten)]
        paths: Paths,
    },
    /// Lists the invites that were made here.
    Invites {
        /// Prints an array with one object for each.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Withdraws every invite and certificate that has been issued to a name, and ends its sessions.
    Revoke {
        name: Name,
        /// Takes a name that is not known here, such as one that another server of a farm has invited.
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Lists the running server's sessions, and what each holds.
    Sessions {
        /// Prints an array with one object for each.
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Shows devices, identities and sessions, with their shares, memory and traffic, until Ctrl-C.
    Top {
        /// Prints one view and exits, as it does if stdout is not a terminal.
        #[arg(long)]
        once: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Ends a session.
    End {
        /// Its id, or the start of that.
        session: String,
        #[command(flatten)]
        paths: Paths,
    },
    /// Moves a running session to another of its client's servers. If that fails, the session goes on here.
    Move {
        /// Its id, or the start of that.
        #[arg(required_unless_present = "all")]
        session: Option<String>,
        /// Moves every session.
        #[arg(long, conflicts_with = "session")]
        all: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Has the running server admit nobody more, and stop once its sessions have ended.
    Drain {
        /// How long sessions may go on [default: the server's `drain_for`]
        #[arg(long, value_name = "TIME", value_parser = time)]
        deadline: Option<Duration>,
        /// Moves each session that can be moved to another of its client's servers.
        #[arg(long = "move")]
        moves: bool,
        /// Returns only once the server has stopped.
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        paths: Paths,
    },
    /// Has the running server apply its file's quotas, labels and limits. No session ends. SIGHUP does the same.
    Reload {
        #[command(flatten)]
        paths: Paths,
    },
    /// Runs one session. Only `serve` starts this.
    #[command(hide = true)]
    Worker,
    /// Writes the devices' descriptions to stdout. Only `serve` starts this.
    #[command(hide = true)]
    Describe,
    /// Writes the man pages and shell completions under a `share` folder.
    #[command(hide = true)]
    Manual { share: PathBuf },
}

fn program() -> clap::Command {
    explain::<Options>(PREFIX, Cli::command())
}

pub fn run() -> Result<ExitCode> {
    let matches = program().get_matches();
    let flags = matches.subcommand().map_or(&matches, |(_, flags)| flags);
    match Cli::from_arg_matches(&matches)?.command {
        Command::Serve(_) => {
            let (options, quotas) = Options::load(flags)?;
            log::start(&options)?;
            front::serve(Settings::new(options, quotas)?, flags.clone())
        }
        Command::Doctor(_) => {
            let settings = Options::load(flags).and_then(|(options, quotas)| {
                state::become_owner(&options.paths.state_dir()?).and_then(|()| Settings::new(options, quotas))
            });
            return doctor::run(settings);
        }
        Command::Invite { name, address, valid_for, .. } => {
            let (state, paths) = open_state(flags, true)?;
            let address = address.with_port(|| invites::own_port(&state, flags))?;
            invites::invite(&state, paths.authority.as_deref(), &name, address, valid_for)
        }
        Command::Invites { json, .. } => invites::list(&open_state(flags, false)?.0, json),
        Command::Revoke { name, force, .. } => {
            let (state, paths) = open_state(flags, true)?;
            invites::revoke(&state, paths.deny_list.as_deref(), &name, force)
        }
        Command::Sessions { json, .. } => sessions::list(&open_state(flags, false)?.0, json),
        Command::Top { once, .. } => top::run(&open_state(flags, false)?.0, once),
        Command::End { session, .. } => sessions::end(&open_state(flags, false)?.0, &session),
        Command::Move { session, .. } => {
            sessions::move_away(&open_state(flags, false)?.0, session.as_deref())
        }
        Command::Drain { deadline, moves, wait, .. } => {
            sessions::drain(&open_state(flags, false)?.0, deadline, moves, wait)
        }
        Command::Reload { .. } => sessions::reload(&open_state(flags, false)?.0),
        Command::Worker => worker::run(),
        Command::Describe => worker::describe(),
        Command::Manual { share } => Ok(manual::write(program(), &share)?),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Opens the state directory of the server that a command is to manage, as that server's user. Unless the directory
/// `may_be_new`, it must exist.
fn open_state(flags: &ArgMatches, may_be_new: bool) -> Result<(StateDir, Paths)> {
    Options::misspelt_variables().into_iter().for_each(output::remark);
    let mut paths = Options::load(flags)?.0.paths;
    let folder = paths.state_dir()?;
    ensure!(
        may_be_new || folder.try_exists().unwrap_or(true),
        "no server is running with the state directory {}, which is not there: check --state-dir",
        folder.display()
    );
    state::become_owner(&folder)?;
    let state = StateDir::open(&folder)?;
    paths.recall(&state);
    paths.record(&state).unwrap_or_else(output::remark);
    Ok((state, paths))
}
