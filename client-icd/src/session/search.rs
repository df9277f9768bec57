//! Finding a server for a session that has no worker.

use std::time::{Duration, Instant};

use humantime::format_duration;

use super::restorer::{Culprit, Setback};
use super::shell::Shell;
use crate::farm::Home;
use crate::guest;
use crate::transport::Front;

/// The pause between two rounds of all servers.
const POLL: Duration = Duration::from_millis(500);

/// Why a server has not taken the session.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Another may, or the same one later.
    #[error("{0}")]
    Brief(String),
    #[error("{0}")]
    Lasting(String),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Brief(reason)
    }
}

impl From<Setback> for Failure {
    fn from(Setback { reason, culprit }: Setback) -> Self {
        if culprit == Culprit::Snapshot { Self::Lasting(reason) } else { Self::Brief(reason) }
    }
}

/// Tries each server that has the program's devices, its own first, until one succeeds or the setting `wait` has
/// passed. `situation` says why, for the message that the program is waiting.
pub fn find<T>(
    shell: &Shell,
    home: &Home,
    situation: &str,
    mut attempt: impl FnMut(&Front) -> Result<T, Failure>,
) -> Result<T, String> {
    let (started, wait, mut has_told) = (Instant::now(), home.settings().wait, false);
    let mut failure = "none that has its devices takes sessions".to_owned();
    while shell.is_open() {
        for server in home.candidates() {
            match attempt(&server.front) {
                Ok(found) => return Ok(found).inspect(|_| home.follow(server)),
                Err(Failure::Brief(reason)) => failure = reason,
                Err(Failure::Lasting(reason)) => return Err(reason),
            }
        }
        if started.elapsed() >= wait {
            break;
        } else if !std::mem::replace(&mut has_told, true) {
            let wait = format_duration(wait);
            guest::warn(format_args!(
                "{}: {situation}: waiting up to {wait} for a server, since {failure}",
                shell.name()
            ));
        }
        std::thread::park_timeout(POLL);
    }
    Err(format!("no server has taken it within {}: {failure}", format_duration(wait)))
}
