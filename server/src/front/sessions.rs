//! The table of sessions: who holds what, who may have more, and why each ended. It has no I/O of its own.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use telecl_proto::v1::Id;

use super::identity::{Identity, Pass};
use super::quota::Quota;
use super::workers::Process;
use crate::control::Status;

/// How many ended sessions' reasons are kept, for their clients to ask.
const REMEMBERED: usize = 4096;

pub struct Session {
    pub process: Arc<Process>,
    pub pass: Pass,
    pub secret_digest: [u8; 32],
    /// Where it was opened from.
    pub source: String,
    pub started: Instant,
    pub status: Status,
    /// Its part of its identity's memory quota.
    pub lease: u64,
}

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

#[derive(Default)]
pub struct Sessions {
    pub live: HashMap<Id, Session>,
    ended: VecDeque<(Id, [u8; 32], String)>,
    pub is_draining: bool,
}

impl Sessions {
    pub fn of(&self, identity: &Identity) -> impl Iterator<Item = &Session> {
        self.live.values().filter(move |session| session.pass.identity == *identity)
    }

    pub fn check_open(&self) -> Result<()> {
        ensure!(
            !self.is_draining,
            "the server is draining, and takes no new sessions: try another, or later"
        );
        Ok(())
    }

    pub fn check_room(&self, identity: &Identity, quota: &Quota, most: usize) -> Result<()> {
        self.check_open()?;
        ensure!(self.live.len() < most, "the server is full, with {most} sessions: try again later");
        let (held, allowed) = (self.of(identity).count(), quota.sessions.unwrap_or(usize::MAX));
        ensure!(
            held < allowed,
            "the quota of {} is {allowed} sessions at once: end one, or ask the server's operator",
            identity.name()
        );
        Ok(())
    }

    /// What is left of an identity's `memory` after all of its sessions' leases.
    pub fn unleased(&self, identity: &Identity, memory: u64) -> u64 {
        self.of(identity).fold(memory, |left, session| left.saturating_sub(session.lease))
    }

    /// Changes a session's lease to `wanted` or as near as can be, unless `needed` cannot be had. Returns it.
    pub fn lease(&mut self, id: Id, memory: u64, needed: u64, wanted: u64) -> u64 {
        let Some(left) = self.live.get(&id).map(|session| self.unleased(&session.pass.identity, memory))
        else {
            return 0;
        };
        let session = self.live.get_mut(&id).expect("it was just there");
        if needed <= session.lease + left {
            session.lease = wanted.min(session.lease + left);
        }
        session.lease
    }

    pub fn remove(&mut self, id: Id, reason: String) {
        if let Some(session) = self.live.remove(&id) {
            self.ended.truncate(REMEMBERED);
            self.ended.push_front((id, session.secret_digest, reason));
        }
    }

    /// Why a session is over, or `None` if it is not. Only the holder of its secret can tell it from one that never was.
    pub fn fate(&self, id: Id, secret_digest: [u8; 32]) -> Option<String> {
        if self.live.get(&id).is_some_and(|session| session.secret_digest == secret_digest) {
            return None;
        }
        let found = self.ended.iter().find(|(other, digest, _)| (*other, *digest) == (id, secret_digest));
        Some(
            found
                .map_or("the server does not know it, and may have been restarted", |(.., reason)| reason)
                .into(),
        )
    }

    /// The oldest first.
    pub fn summaries(&self) -> Vec<Summary> {
        let mut sessions: Vec<_> = self.live.iter().collect();
        sessions.sort_by_key(|(_, session)| session.started);
        let summarise = |(id, session): (&Id, &Session)| Summary {
            id: id.to_string(),
            identity: session.pass.identity.name(),
            source: session.source.clone(),
            pid: session.process.pid,
            seconds: session.started.elapsed().as_secs(),
            memory_bytes: session.status.memory_bytes,
            devices: session.status.devices.clone(),
            connected: session.status.is_connected,
        };
        sessions.into_iter().map(summarise).collect()
    }
}
