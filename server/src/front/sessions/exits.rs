//! Ending the sessions and leases of a program that was killed, when a later program reports that it has gone.
//!
//! To the server, a killed program looks the same as a broken connection through a proxy. But the next client on
//! that machine can see whether the process still exists. A client is believed only about its *neighbours*: the
//! processes with its own identity, boot and pid namespace.

use telecl_proto::placement::Applicant;
use telecl_proto::v1::{Id, ProcessId};

use super::caller::Caller;
use super::table::Table;

/// The most processes that a client is asked to look for. A report of that many still fits in one request.
const MOST_NEIGHBOURS: usize = 512;

/// Remembers which process holds a lease or a place in the queue, for as long as the board has it.
pub fn note_lease(table: &mut Table, caller: Caller, lease: Id) {
    table.lease_owners.insert((caller.identity.clone(), lease), caller);
    table.lease_owners.retain(|key, _| table.board.has_lease_or_place(key));
}

/// The caller's neighbours that hold a session or a lease here. Those whose connection is lost come first.
pub fn neighbours(table: &Table, caller: &Caller) -> Vec<ProcessId> {
    let sessions = |is_connected| {
        (table.live.values())
            .filter(move |session| session.is_connected == is_connected && !session.worker.is_ending())
            .filter_map(|session| session.origin.caller.as_ref())
    };
    let leases = (table.lease_owners.iter())
        .filter_map(|(key, owner)| table.board.has_lease_or_place(key).then_some(owner));
    let all = sessions(false).chain(leases).chain(sessions(true));
    all.filter_map(|other| caller.neighbour_id(other)).take(MOST_NEIGHBOURS).collect()
}

/// Releases the leases of the caller's neighbours that have `exited`. Returns their sessions, which are to end.
pub fn note_exits(table: &mut Table, caller: &Caller, exited: &[ProcessId]) -> Vec<Id> {
    let has_exited = |other: &Caller| caller.neighbour_id(other).is_some_and(|id| exited.contains(&id));
    for ((who, lease), _) in table.lease_owners.extract_if(|_, owner| has_exited(owner)) {
        table.board.release(&Applicant { who, quota: 0, lease: Some(lease) });
    }
    let mut orphans = Vec::new();
    for (&id, session) in &mut table.live {
        if session.origin.caller.as_ref().is_some_and(has_exited) {
            session.note_exit_report();
            orphans.push(id);
        }
    }
    orphans
}
