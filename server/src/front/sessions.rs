//! The table of sessions: who holds what, and why each ended.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use telecl_proto::placement::{Board, Limits};
use telecl_proto::v1::Id;

use super::exits::Caller;
use super::identity::{Identity, Pass};
use super::process::Process;
use super::site::Served;
use super::usage::Use;
use crate::admin::Summary;
use crate::control::Order;

/// How many ended sessions' reasons are kept, for their clients to ask.
const REMEMBERED: usize = 4096;

pub struct Session {
    pub process: Arc<Process>,
    pub pass: Pass,
    pub secret_digest: [u8; 32],
    /// Where it was opened from.
    pub source: String,
    /// See `OpenRequest.request`.
    pub request: Option<Id>,
    pub started: Instant,
    /// Its client's process, unless that client is of release 0.1.0 or cannot tell.
    pub caller: Option<Caller>,
    pub is_relayed: bool,
    pub is_connected: bool,
    /// When its worker last reported the client as connected, or else its start.
    pub last_seen: Instant,
    /// When its client's connection was lost, until there is a new one.
    pub hung_up: Option<Instant>,
    /// When another client last reported its process as dead.
    pub reported_dead: Option<Instant>,
    /// By device.
    pub uses: HashMap<Id, Use>,
    /// Its part of its identity's memory quota.
    pub credit: u64,
}

impl Session {
    pub fn use_of(&self, device: &Served) -> Use {
        self.uses.get(&device.id).copied().unwrap_or_default()
    }

    pub fn note_connection(&mut self, is_connected: bool) {
        if is_connected {
            (self.last_seen, self.hung_up) = (Instant::now(), None);
        } else if self.is_connected {
            self.hung_up = Some(Instant::now());
        }
        self.is_connected = is_connected;
        self.end_if_orphaned();
    }
}

pub struct Sessions {
    pub live: HashMap<Id, Session>,
    ended: VecDeque<(Id, [u8; 32], String)>,
    /// It has each session from before its worker is started.
    pub board: Board<Identity>,
    /// By the board's key for a lease.
    pub lease_owners: HashMap<(Identity, Id), Caller>,
}

impl Sessions {
    pub fn new(limits: Limits) -> Self {
        Self {
            live: HashMap::new(),
            ended: VecDeque::new(),
            board: Board::new(limits),
            lease_owners: HashMap::new(),
        }
    }

    pub fn of(&self, identity: &Identity) -> impl Iterator<Item = &Session> {
        self.live.values().filter(move |session| session.pass.identity == *identity)
    }

    /// Gives a connection to the worker of the session that it names.
    pub fn pass(&self, session: Id, connection: BorrowedFd<'_>) -> io::Result<()> {
        let session = self.live.get(&session).ok_or_else(|| io::Error::other("it names no live session"))?;
        session.process.order(&Order::Connect, Some(connection))
    }

    /// What is left of an identity's `memory` after all of its sessions' credit.
    pub fn uncredited(&self, identity: &Identity, memory: u64) -> u64 {
        self.of(identity).fold(memory, |left, session| left.saturating_sub(session.credit))
    }

    /// Changes a session's credit to `wanted` or as near as can be, unless `needed` cannot be had. Returns it.
    pub fn credit(&mut self, id: Id, memory: u64, needed: u64, wanted: u64) -> u64 {
        let left = self.live.get(&id).map(|session| self.uncredited(&session.pass.identity, memory));
        let Some((session, left)) = self.live.get_mut(&id).zip(left) else { return 0 };
        if needed <= session.credit + left {
            session.credit = wanted.min(session.credit + left);
        }
        session.credit
    }

    pub fn remove(&mut self, id: Id, reason: String) {
        self.board.pause(id, Instant::now());
        if let Some(session) = self.live.remove(&id) {
            self.ended.truncate(REMEMBERED);
            self.ended.push_front((id, session.secret_digest, reason));
        }
    }

    /// Ends the session that an earlier try of this request has started, and gives its place to `id`.
    pub fn replace(&mut self, identity: &Identity, request: Id, id: Id) -> bool {
        let is_earlier =
            |session: &Session| session.request == Some(request) && session.pass.identity == *identity;
        let earlier =
            self.live.iter().find(|(_, session)| is_earlier(session) && !session.process.is_ending());
        earlier.is_some_and(|(&earlier, session)| {
            session.process.end("its client asked again, since the answer was lost");
            self.board.hand_over(earlier, id)
        })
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
    pub fn summaries(&self, devices: &[Served]) -> Vec<Summary> {
        let mut sessions: Vec<_> = self.live.iter().collect();
        sessions.sort_by_key(|(_, session)| session.started);
        let summarise = |(id, session): (&Id, &Session)| Summary {
            id: id.to_string(),
            identity: session.pass.identity.name(),
            source: session.source.clone(),
            pid: session.process.pid,
            seconds: session.started.elapsed().as_secs(),
            memory_bytes: session.uses.values().map(Use::memory).fold(0, u64::saturating_add),
            devices: (devices.iter().filter(|device| self.board.devices_of(*id).contains(&device.id)))
                .map(|device| device.name.clone())
                .collect(),
            connected: session.is_connected,
        };
        sessions.into_iter().map(summarise).collect()
    }
}
