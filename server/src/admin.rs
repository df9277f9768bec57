//! The socket through which `telecld`'s commands reach a running server. Each server has its own in the
//! state directory, which only its user can enter. A request and its answer are a line of JSON each.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::state::StateDir;

pub const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Sessions,
    /// The session with this id.
    End(String),
    /// The deny list has changed.
    Recheck,
    /// With a deadline other than the server's own.
    Drain(Option<Duration>),
}

/// The sessions that the request was about.
pub type Answer = Vec<Summary>;

/// A row of `telecld sessions`.
#[derive(Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub identity: String,
    pub source: String,
    pub pid: u32,
    pub seconds: u64,
    pub memory_bytes: u64,
    pub devices: Vec<String>,
    pub connected: bool,
}

/// The folder of sockets, held open: a socket's path must be short, and that of the state directory need not be.
pub struct Folder(File);

impl Folder {
    pub fn open(state: &StateDir) -> Result<Self> {
        Ok(Self(File::open(state.folder("admin")?)?))
    }

    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// A connection to each server that is running. What killed ones have left is removed.
    pub fn connect(&self) -> Result<Vec<UnixStream>> {
        let mut streams = Vec::new();
        for entry in fs::read_dir(self.path())? {
            let path = entry?.path();
            match UnixStream::connect(&path) {
                Ok(stream) => streams.push(stream),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => drop(fs::remove_file(path)),
                Err(error) => return Err(error).context("cannot reach the server: run this as its user"),
            }
        }
        Ok(streams)
    }
}

/// Puts a request to every server of a state directory. `None` if none is running.
pub fn ask(state: &StateDir, request: &Request) -> Result<Option<Answer>> {
    let mut all = None;
    for mut stream in Folder::open(state)?.connect()? {
        let mut line = String::new();
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        BufReader::new(stream).read_line(&mut line).context("the server does not answer")?;
        let answer: Answer =
            serde_json::from_str(&line).context("the server did not understand: is it an older one?")?;
        all.get_or_insert_with(Vec::new).extend(answer);
    }
    Ok(all)
}
