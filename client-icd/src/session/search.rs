//! Finding a server for a session that has no worker.

use std::time::{Duration, Instant};

use humantime::format_duration;

use super::restorer::{Culprit, Setback};
use super::shell::Shell;
use crate::farm::Home;
use crate::guest;
use crate::transport::Front;

/// The pause between two rounds of all servers grows with the wait, since a try may start a worker.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Why a session has no worker.
#[derive(Clone, Copy, PartialEq)]
pub enum Situation<'a> {
    /// It is safe on a server's disk, so it waits for room for as long as that takes.
    Parked,
    /// Its worker has been lost, for this reason.
    Lost(&'a str),
}

/// Why a server has not taken the session.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Another may, or the same one later.
    #[error("{0}")]
    Brief(String),
    /// It can once other sessions have left it room.
    #[error("{0}")]
    Room(String),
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
        match culprit {
            Culprit::Snapshot => Self::Lasting(reason),
            Culprit::Room => Self::Room(reason),
            _ => Self::Brief(reason),
        }
    }
}

/// Tries each server that has the program's devices, its own first, until one succeeds or the setting `wait` has
/// passed.
pub fn find<T>(
    shell: &Shell,
    home: &Home,
    situation: Situation,
    mut attempt: impl FnMut(&Front) -> Result<T, Failure>,
) -> Result<T, String> {
    let (started, wait, mut told) = (Instant::now(), home.settings().wait, None);
    let (mut since, mut failure) = (started, "none that has its devices takes sessions".to_owned());
    while shell.is_open() {
        let (candidates, mut lacks_room) = (home.candidates(), false);
        if let Some(refusal) = candidates.is_empty().then(|| home.refusal()).flatten() {
            return Err(refusal.to_string());
        }
        for server in candidates {
            match attempt(&server.front) {
                Ok(found) => return Ok(found).inspect(|_| home.follow(server)),
                Err(Failure::Room(reason)) => (failure, lacks_room) = (reason, true),
                Err(Failure::Brief(reason)) if !lacks_room => failure = reason,
                Err(Failure::Brief(_)) => {}
                Err(Failure::Lasting(reason)) => return Err(reason),
            }
        }
        let awaits_room = lacks_room && situation == Situation::Parked;
        if awaits_room {
            since = Instant::now();
        } else if since.elapsed() >= wait {
            break;
        }
        if told.replace(awaits_room) != Some(awaits_room) {
            let why = if let Situation::Lost(reason) = situation { reason } else { "the session is parked" };
            let awaited = if awaits_room {
                "for room".into()
            } else {
                format!("up to {} for a server", format_duration(wait))
            };
            guest::warn(format_args!("{}: {why}: waiting {awaited}, since {failure}", shell.name()));
        }
        std::thread::park_timeout((started.elapsed() / 16).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
    Err(format!("no server has taken it within {}: {failure}", format_duration(wait)))
}
