//! Ending the sessions and leases of programs that were killed, on the word of a later program.
//!
//! A killed program and a cut proxy look the same from here. But the next client on that machine can see whether
//! the process is still there. It is believed only about its own identity, boot and pid namespace.

use std::time::{Duration, Instant};

use telecl_proto::placement::Applicant;
use telecl_proto::v1::{ClientProcess, Id, ProcessId};

use super::identity::Identity;
use super::sessions::{Session, Sessions};

/// The most processes that a client is asked to look for. Its report of them all fits in one request.
const NEIGHBOURS: usize = 512;

/// How long a report waits for the dead process's connection to close, which a heartbeat brings about.
const CLOSING: Duration = Duration::from_secs(3);

/// A client's process, under the identity that it has proved.
#[derive(Clone, PartialEq)]
pub struct Caller {
    pub identity: Identity,
    pub process: ClientProcess,
}

impl Caller {
    /// The other's process, if this one can see whether it lives.
    fn sees(&self, other: &Self) -> Option<ProcessId> {
        let is_near = self.identity == other.identity && self.process.scope == other.process.scope;
        other.process.id.filter(|&id| is_near && Some(id) != self.process.id)
    }
}

impl Session {
    /// Whether its process has just been reported dead.
    pub fn is_orphaned(&self) -> bool {
        self.reported_dead.is_some_and(|then| then.elapsed() < CLOSING)
    }

    /// Copies of one virtual machine share a boot id, and each would take the others' processes for dead. So a
    /// connection that the client's own machine holds open outweighs a report. A proxy's shows nothing.
    pub fn end_if_orphaned(&self) {
        if self.is_orphaned() && (!self.is_connected || self.is_relayed) {
            self.process.close("its program had exited");
        }
    }
}

impl Sessions {
    /// Remembers whose a lease or a place in the queue is, while the board has it.
    pub fn note_lease(&mut self, caller: Caller, lease: Id) {
        self.lease_owners.insert((caller.identity.clone(), lease), caller);
        self.lease_owners.retain(|key, _| self.board.has_lease_or_place(key));
    }

    /// The other processes that hold something here and that the caller can see, the absent ones first.
    pub fn neighbours(&self, caller: &Caller) -> Vec<ProcessId> {
        let sessions = |is_connected| {
            (self.live.values())
                .filter(move |session| session.is_connected == is_connected && !session.process.is_ending())
                .filter_map(|session| session.caller.as_ref())
        };
        let leases = (self.lease_owners.iter())
            .filter_map(|(key, owner)| self.board.has_lease_or_place(key).then_some(owner));
        let all = sessions(false).chain(leases).chain(sessions(true));
        all.filter_map(|other| caller.sees(other)).take(NEIGHBOURS).collect()
    }

    /// Takes from these processes what they hold. Returns the sessions that are to end.
    pub fn note_exits(&mut self, caller: &Caller, exited: &[ProcessId]) -> Vec<Id> {
        let has_exited = |other: &Caller| caller.sees(other).is_some_and(|id| exited.contains(&id));
        for ((who, lease), _) in self.lease_owners.extract_if(|_, owner| has_exited(owner)) {
            self.board.release(&Applicant { who, quota: 0, lease: Some(lease) });
        }
        let mut orphans = Vec::new();
        for (&id, session) in &mut self.live {
            if session.caller.as_ref().is_some_and(has_exited) {
                session.reported_dead = Some(Instant::now());
                session.end_if_orphaned();
                orphans.push(id);
            }
        }
        orphans
    }
}
