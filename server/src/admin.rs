//! The socket through which `telecld`'s commands reach a running server. Each server has one in the state
//! directory, which only the server's user can enter. A request and its answer are a line of JSON each.

use std::io::{BufRead, BufReader, Write};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::control::Move;
use crate::state::StateDir;
use crate::sys::unix_socket::SocketFolder;

/// How long either side waits for a request to be answered.
pub const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Lists the sessions.
    Sessions,
    /// Ends the session with this id.
    End(String),
    /// Checks every session's credential now, since a name has just been revoked.
    Recheck,
    /// Drains the server. Sessions may go on for this long, or else for the server's `drain_for`.
    Drain(Option<Duration>),
    /// The same, and asks each session to move.
    DrainAndMove(Option<Duration>),
    /// Moves the session with this id, or else all. It is answered once each has moved or stayed, however late.
    Move(Option<String>),
    /// Reads the settings again. Its answer is a `Reloaded`.
    Reload,
    /// Its answer is an `Overview`.
    Overview,
}

/// Warnings, such as of settings that have changed and need a restart, or else why nothing has changed.
pub type Reloaded = Result<Vec<String>, String>;

/// The usual answer: the sessions that the request was about.
pub type Answer = Vec<Summary>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

/// What a session has used since it started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub device_seconds: f64,
    /// For how long its work has waited for a turn.
    pub held_seconds: f64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub errors: u64,
}

impl Totals {
    /// Combines each figure with the other's.
    pub fn zip(self, other: Self, seconds: fn(f64, f64) -> f64, counts: fn(u64, u64) -> u64) -> Self {
        Self {
            device_seconds: seconds(self.device_seconds, other.device_seconds),
            held_seconds: seconds(self.held_seconds, other.held_seconds),
            bytes_in: counts(self.bytes_in, other.bytes_in),
            bytes_out: counts(self.bytes_out, other.bytes_out),
            errors: counts(self.errors, other.errors),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.zip(other, |a, b| a + b, u64::saturating_add)
    }

    pub fn since(self, earlier: Self) -> Self {
        self.zip(earlier, |a, b| (a - b).max(0.0), u64::saturating_sub)
    }
}

/// What a session's client has said of itself, without control characters. A text is empty if it has said nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobLabel {
    pub host: String,
    pub program: String,
    pub job: String,
}

/// A row of `telecld sessions`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub identity: String,
    pub source: String,
    #[serde(flatten)]
    pub label: JobLabel,
    pub pid: u32,
    pub seconds: u64,
    pub memory_bytes: u64,
    pub devices: Vec<String>,
    pub connected: bool,
    #[serde(flatten)]
    pub totals: Totals,
    /// How many checkpoints its client has taken here.
    #[serde(default)]
    pub checkpoints: u64,
    /// It is on disk. It then has no worker, and `memory_bytes` is what it will need again.
    #[serde(default)]
    pub parked: bool,
    /// In the answer to a `Move`: where the session has gone, or why it stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved: Option<Result<Move, String>>,
}

/// The state of a server, for `telecld top`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overview {
    /// The TCP ports on which it listens.
    pub ports: Vec<u16>,
    pub is_draining: bool,
    pub devices: Vec<DeviceState>,
    pub sessions: Vec<Summary>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceState {
    pub number: usize,
    pub name: String,
    pub memory_bytes: u64,
    pub waiting: u32,
    pub users: Vec<DeviceUser>,
}

/// One session on one device.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceUser {
    pub session: String,
    pub weight: f64,
    pub priority: Priority,
    /// Its part of the device's time in the last few seconds.
    pub share: f64,
    pub memory_bytes: u64,
    pub totals: Totals,
}

/// The folder that has a socket for each running server of a state directory.
pub fn socket_folder(state: &StateDir) -> Result<SocketFolder> {
    Ok(SocketFolder::open(&state.folder("admin")?)?)
}

/// Sends a request to every server of a state directory, and returns the answer of each.
pub fn ask_each<T: DeserializeOwned>(state: &StateDir, request: &Request) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    for mut stream in socket_folder(state)?.connect_to_all()? {
        let mut line = String::new();
        stream.set_read_timeout((!matches!(request, Request::Move(_))).then_some(TIMEOUT))?;
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        BufReader::new(stream).read_line(&mut line).context("the server does not answer")?;
        answers
            .push(serde_json::from_str(&line).context("the server did not understand: is it an older one?")?);
    }
    Ok(answers)
}

/// As `ask_each`, but it fails if no server is running.
pub fn ask_running<T: DeserializeOwned>(state: &StateDir, request: &Request) -> Result<Vec<T>> {
    let answers = ask_each(state, request)?;
    ensure!(
        !answers.is_empty(),
        "no server is running with the state directory {}",
        state.path("").display()
    );
    Ok(answers)
}
