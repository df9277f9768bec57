//! The table of sessions: which are live, what they hold, and why the others ended.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use anyhow::{Context, Result};
use telecl_proto::placement::{Board, Limits};
use telecl_proto::route;
use telecl_proto::v1::{Cause, DeviceLoad, Fate, Id};

use super::caller::Caller;
use super::memory::DeviceMemory;
use super::session::Session;
use crate::admin::Summary;
use crate::front::devices::{Device, Devices};
use crate::front::identity::Identity;
use crate::front::settings::Policy;
use crate::front::shares::Turns;

/// How many ended sessions are remembered, so that their clients can ask why they ended.
const REMEMBERED: usize = 4096;

pub struct Table {
    pub live: HashMap<Id, Session>,
    /// The latest is first.
    ended: VecDeque<Ended>,
    /// The leases, the waiting clients, and each session's devices. A session is on the board from its admission,
    /// which is before it has a worker and is `live`.
    pub board: Board<Identity>,
    pub turns: Turns,
    /// The process that holds each lease, by the board's key for the lease.
    pub(super) lease_owners: HashMap<(Identity, Id), Caller>,
}

struct Ended {
    id: Id,
    secret_digest: [u8; 32],
    fate: Fate,
}

impl Table {
    pub fn new(limits: Limits) -> Self {
        Self {
            live: HashMap::new(),
            ended: VecDeque::new(),
            board: Board::new(limits),
            turns: Turns::new(),
            lease_owners: HashMap::new(),
        }
    }

    /// The live sessions of one identity.
    pub fn of(&self, identity: &Identity) -> impl Iterator<Item = &Session> {
        self.live.values().filter(move |session| session.principal.identity == *identity)
    }

    /// A live session, for a caller that has its identity and its secret.
    pub fn own(&mut self, identity: &Identity, id: Option<Id>, secret: &str) -> Result<&mut Session> {
        let secret_digest = route::fingerprint(secret.as_bytes());
        id.and_then(|id| self.live.get_mut(&id))
            .filter(|session| {
                session.principal.identity == *identity && session.secret_digest == secret_digest
            })
            .context("the caller has no such session")
    }

    /// The most credit that a memory `quota` leaves for one session, beside its identity's other sessions and leases.
    /// Their reservations yield to its own, since a quota that has been lowered may not cover them all.
    pub fn most_credit(&self, identity: &Identity, session: Id, quota: u64) -> u64 {
        let (mut own, mut unused) = (0, 0u64);
        for (holder, bytes) in self.board.reserved_by(identity) {
            if holder == Some(session) {
                own = bytes;
            } else {
                let credit = holder.and_then(|id| self.live.get(&id)).map_or(0, |other| other.credit);
                unused = unused.saturating_add(bytes.saturating_sub(credit));
            }
        }
        let left = self.credits_beside(identity, session).into_values().fold(quota, u64::saturating_sub);
        left.saturating_sub(unused).max(own.min(left))
    }

    fn credits_beside(&self, identity: &Identity, session: Id) -> HashMap<Id, u64> {
        let others =
            self.live.iter().filter(|(id, it)| **id != session && it.principal.identity == *identity);
        others.map(|(&id, other)| (id, other.credit)).collect()
    }

    /// By how much a memory `quota` is too small for a session to have `needed` bytes, and the credit of each of its
    /// identity's other sessions.
    pub fn credit_lack(
        &self,
        identity: &Identity,
        session: Id,
        needed: u64,
        quota: u64,
    ) -> (u64, HashMap<Id, u64>) {
        let credits = self.credits_beside(identity, session);
        // Under a quota that has been lowered, the others may have more than all of it.
        let excess = credits.values().copied().fold(0, u64::saturating_add).saturating_sub(quota);
        (needed.saturating_sub(self.most_credit(identity, session, quota)).saturating_add(excess), credits)
    }

    /// Changes a session's credit to `wanted`, or as near as the memory `quota` allows. If the quota does not allow
    /// even `needed`, nothing changes. Returns the credit that the session now has.
    pub fn change_credit(&mut self, id: Id, quota: u64, needed: u64, wanted: u64) -> u64 {
        let most = self.live.get(&id).map(|session| self.most_credit(&session.principal.identity, id, quota));
        let Some((session, most)) = self.live.get_mut(&id).zip(most) else { return 0 };
        let most = most.max(session.credit);
        if needed <= most {
            session.credit = wanted.min(most);
        }
        session.credit
    }

    pub fn memory_of(&self, device: &Device, policy: &Policy) -> DeviceMemory<'_> {
        DeviceMemory::new(&self.live, &self.board, device, policy)
    }

    /// What `telecld sessions` shows of a live session.
    pub fn summary(&self, id: Id, devices: &Devices) -> Option<Summary> {
        let (session, used) = (self.live.get(&id)?, self.board.devices_of(id));
        let devices = devices.all().iter().filter(|device| used.contains(&device.id));
        Some(Summary {
            id: id.to_string(),
            identity: session.principal.identity.name(),
            source: session.origin.source.clone(),
            label: session.origin.label.clone(),
            totals: session.totals(),
            pid: session.worker.pid,
            seconds: session.started.elapsed().as_secs(),
            memory_bytes: session.memory(),
            devices: devices.map(|device| device.name.clone()).collect(),
            connected: session.is_connected,
            checkpoints: session.status.checkpoints,
            parked: false,
            moved: None,
        })
    }

    /// The load of each device, in the devices' order.
    pub fn loads(&mut self, devices: &Devices, policy: &Policy) -> Vec<DeviceLoad> {
        self.board.expire(Instant::now());
        let load = |device: &Device| {
            let memory = self.memory_of(device, policy);
            let uses = || self.live.values().map(|session| session.use_of(device));
            let memory_used = uses().fold(0u64, |sum, used| sum.saturating_add(used.memory()));
            let busy_share = uses().map(|used| used.busy_share()).sum::<f64>().min(1.0);
            DeviceLoad {
                device: Some(device.id),
                busy_thousandths: (1000.0 * busy_share) as u32,
                memory_used,
                memory_size: memory.offered,
                memory_free: memory.offered.saturating_sub(memory.taken()),
                ..DeviceLoad::default()
            }
        };
        let mut loads: Vec<_> = devices.all().iter().map(load).collect();
        self.board.count(&mut loads);
        loads
    }

    pub(super) fn remove(&mut self, id: Id, fate: Fate) {
        if fate.cause() == Cause::Parked {
            self.board.close(id);
        } else {
            self.board.pause(id, Instant::now());
        }
        self.turns.leave(id);
        if let Some(session) = self.live.remove(&id) {
            self.ended.truncate(REMEMBERED);
            self.ended.push_front(Ended { id, secret_digest: session.secret_digest, fate });
        }
    }

    /// If an earlier attempt of the same `request` has opened a session, ends that one and gives its place on the
    /// board to the session `id`. Returns whether it did.
    pub fn replace(&mut self, identity: &Identity, request: Id, id: Id) -> bool {
        let is_earlier = |session: &Session| {
            session.origin.request == Some(request) && session.principal.identity == *identity
        };
        let earlier =
            self.live.iter().find(|(_, session)| is_earlier(session) && !session.worker.is_ending());
        earlier.is_some_and(|(&earlier, session)| {
            session.worker.fail("its client asked again, since the answer was lost");
            self.board.hand_over(earlier, id)
        })
    }

    /// Why a session has ended, if it has. A caller without the session's secret gets the same answer
    /// as for a session that never existed.
    pub fn fate(&self, id: Id, secret_digest: [u8; 32]) -> Fate {
        const UNKNOWN: &str = "the server does not know it, and may have been restarted";
        if self.live.get(&id).is_some_and(|session| session.secret_digest == secret_digest) {
            return Fate::default();
        }
        let found = self.ended.iter().find(|ended| (ended.id, ended.secret_digest) == (id, secret_digest));
        found.map_or(Fate { ended: Some(UNKNOWN.into()), cause: Cause::Lost.into() }, |ended| {
            ended.fate.clone()
        })
    }
}
