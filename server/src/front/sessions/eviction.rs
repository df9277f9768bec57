//! Choosing idle sessions to park, so that another can have their memory or their place.

use std::collections::HashMap;
use std::time::Duration;

use telecl_proto::v1::Id;

use super::session::Session;
use super::table::Table;
use crate::admin::Priority;
use crate::control::REST;
use crate::front::settings::Policy;

/// How long a session must have been unused.
const IDLE: Duration = Duration::from_secs(1);

/// Within this time, a worker reports that its session has begun to rest.
pub const NOTICE_TIME: Duration = Duration::from_millis(600);

/// The longest that a session waits for others to be parked.
pub const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// What may come of parking.
#[derive(Clone, Copy, PartialEq)]
pub enum Outlook {
    /// Enough is being parked, or will be if the sessions that rest now go on resting.
    Coming,
    /// There would be enough only if sessions that are in use fell idle.
    Busy,
    Hopeless,
}

/// Whether a session of this priority may have another parked, once that rests.
pub fn yields_to(session: &Session, priority: Priority, policy: &Policy) -> bool {
    session.can_be_parked()
        && !session.has_reservation
        && policy.quotas.of(&session.principal.identity).priority() <= priority
}

pub fn is_idle(session: &Session) -> bool {
    session.resting_since.is_some_and(|since| since.elapsed() + REST >= IDLE)
}

/// Starts parking enough sessions to make up for a `lack`, or none if they would not be enough. `gains` says how much
/// each session would free.
pub fn make_room(
    table: &mut Table,
    policy: &Policy,
    priority: Priority,
    lack: u64,
    gains: &HashMap<Id, u64>,
) -> Outlook {
    let (outlook, chosen) = choose(table, policy, priority, lack, gains);
    table.live.iter_mut().for_each(|(id, session)| session.is_evicted |= chosen.contains(id));
    outlook
}

/// Returns what `make_room` would, and whom it would start to park. The lowest priority goes first, and within that the
/// longest idle.
pub fn choose(
    table: &Table,
    policy: &Policy,
    priority: Priority,
    mut lack: u64,
    gains: &HashMap<Id, u64>,
) -> (Outlook, Vec<Id>) {
    let mut candidates = Vec::new();
    for (&id, session) in &table.live {
        let Some(&gain) = gains.get(&id).filter(|&&gain| gain > 0) else { continue };
        if session.is_evicted || session.is_parking || (session.may_park && session.is_leaving()) {
            lack = lack.saturating_sub(gain);
        } else if yields_to(session, priority, policy) && !session.worker.is_ending() {
            candidates.push((id, session, gain));
        }
    }
    candidates.sort_by_key(|(_, it, _)| {
        (
            it.resting_since.is_none(),
            !is_idle(it),
            policy.quotas.of(&it.principal.identity).priority(),
            it.resting_since,
        )
    });
    candidates.retain(|&(.., gain)| {
        let before = lack;
        lack = lack.saturating_sub(gain);
        before > 0
    });
    if lack > 0 {
        (Outlook::Hopeless, Vec::new())
    } else if candidates.iter().any(|(_, session, _)| session.resting_since.is_none()) {
        (Outlook::Busy, Vec::new())
    } else if candidates.iter().all(|(_, session, _)| is_idle(session)) {
        (Outlook::Coming, candidates.into_iter().map(|(id, ..)| id).collect())
    } else {
        (Outlook::Coming, Vec::new())
    }
}

/// One for each session that has a place on any of these devices.
pub fn places_on(table: &Table, devices: &[Id]) -> HashMap<Id, u64> {
    let has_place = |id: &&Id| table.board.devices_of(**id).iter().any(|device| devices.contains(device));
    table.live.keys().filter(has_place).map(|&id| (id, 1)).collect()
}
