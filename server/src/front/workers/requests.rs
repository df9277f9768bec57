//! Deciding whether a session gets the memory or the devices that its worker asks for.
//!
//! Each function returns `None` if there is no answer yet. That is so while the request `can_wait`, and what it
//! asks for is held by another session that may be leaving.

use telecl_proto::v1::Id;

use crate::front::sessions::{Session, Table};

/// Returns the credit that the session has afterwards. `quota` is the memory quota of its identity.
pub fn credit(
    table: &mut Table,
    id: Id,
    quota: u64,
    needed: u64,
    wanted: u64,
    can_wait: bool,
) -> Option<u64> {
    let credit = table.change_credit(id, quota, needed, wanted);
    let may_come_free = || {
        let identity = table.live.get(&id).map(|own| &own.principal.identity);
        leaving_others(table, id).any(|(_, other)| Some(&other.principal.identity) == identity)
    };
    let must_wait = can_wait && credit < needed && needed <= quota && may_come_free();
    (!must_wait).then_some(credit)
}

/// Returns whether the session may use all of these devices.
pub fn devices(table: &mut Table, id: Id, devices: &[Id], can_wait: bool) -> Option<bool> {
    if table.board.claim(id, devices).is_ok() {
        return Some(true);
    }
    let is_in_the_way = |other| table.board.devices_of(other).iter().any(|device| devices.contains(device));
    let must_wait = can_wait && leaving_others(table, id).any(|(other, _)| is_in_the_way(other));
    (!must_wait).then_some(false)
}

/// The other sessions whose programs may have ended before the session `id` started.
fn leaving_others(table: &Table, id: Id) -> impl Iterator<Item = (Id, &Session)> {
    let started = table.live.get(&id).map(|own| own.started);
    let sessions = table.live.iter().map(|(&other, session)| (other, session));
    sessions
        .filter(move |&(other, session)| other != id && started.is_some_and(|at| session.may_be_leaving(at)))
}
