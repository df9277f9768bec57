//! Who has how much of one device's memory.

use std::collections::HashMap;

use telecl_proto::placement::Board;
use telecl_proto::v1::Id;

use super::session::Session;
use super::usage::Room;
use crate::control::headroom;
use crate::front::devices::Device;
use crate::front::identity::Identity;
use crate::front::settings::Policy;

/// Where the server offers all of a device, the driver has the last word, so workers need seldom ask.
const LOOSE_HEADROOM: u64 = 256 << 20;

pub struct DeviceMemory<'a> {
    pub offered: u64,
    is_limited: bool,
    /// By session. Leases have no session, and are listed under `None`.
    claims: HashMap<Option<Id>, Vec<Claim<'a>>>,
}

struct Claim<'a> {
    who: &'a Identity,
    held: u64,
    reserved: u64,
}

impl Claim<'_> {
    fn bytes(&self) -> u64 {
        self.held.max(self.reserved)
    }
}

fn sum(bytes: impl Iterator<Item = u64>) -> u64 {
    bytes.fold(0, u64::saturating_add)
}

impl<'a> DeviceMemory<'a> {
    pub fn new(
        live: &'a HashMap<Id, Session>,
        board: &'a Board<Identity>,
        device: &Device,
        policy: &Policy,
    ) -> Self {
        let (is_limited, mut claims) = (policy.device_memory.is_some(), HashMap::<_, Vec<Claim>>::new());
        for (&id, session) in live {
            let used = session.use_of(device);
            let held = if is_limited { used.room.granted } else { used.memory().max(used.room.needed) };
            claims.insert(Some(id), vec![Claim { who: &session.principal.identity, held, reserved: 0 }]);
        }
        for reservation in board.reservations(device.id) {
            let own = claims.entry(reservation.session).or_default();
            let held = reservation.session.and_then(|_| own.pop()).map_or(0, |claim| claim.held);
            own.push(Claim { who: reservation.who, held, reserved: reservation.bytes });
        }
        Self { offered: policy.offered(device.memory_bytes), is_limited, claims }
    }

    fn others(&self, session: Id) -> impl Iterator<Item = &Claim<'a>> {
        self.claims.iter().filter(move |(other, _)| **other != Some(session)).flat_map(|(_, claims)| claims)
    }

    /// What a session holds or has reserved.
    pub fn of(&self, session: Id) -> u64 {
        sum(self.claims.get(&Some(session)).into_iter().flatten().map(Claim::bytes))
    }

    /// The same for each other session that has any.
    pub fn of_others(&self, session: Id) -> HashMap<Id, u64> {
        let others = self.claims.keys().flatten().filter(|&&other| other != session);
        others.map(|&other| (other, self.of(other))).filter(|&(_, bytes)| bytes > 0).collect()
    }

    /// What all hold or have reserved. It can be more than is offered.
    pub fn taken(&self) -> u64 {
        sum(self.claims.values().flatten().map(Claim::bytes))
    }

    /// What an identity has reserved and does not hold yet.
    pub fn unused_by(&self, identity: &Identity) -> u64 {
        sum(self
            .claims
            .values()
            .flatten()
            .filter(|claim| claim.who == identity)
            .map(|claim| claim.bytes() - claim.held))
    }

    /// By how much the device is too small for a session to have `needed` bytes.
    pub fn lack(&self, session: Id, needed: u64) -> u64 {
        sum(self.others(session).map(Claim::bytes)).saturating_add(needed).saturating_sub(self.offered)
    }

    /// Whether a lack is a reason to refuse a session. It is not if the driver can be left to decide, or if the
    /// session has reserved that much.
    pub fn refuses(&self, session: Id, needed: u64) -> bool {
        let is_promised =
            self.claims.get(&Some(session)).into_iter().flatten().any(|claim| claim.reserved >= needed);
        self.is_limited || (!is_promised && self.others(session).any(|claim| claim.reserved > claim.held))
    }

    /// Room for `needed` bytes, with headroom that shrinks as the device fills.
    pub fn room_for(&self, session: Id, needed: u64) -> Room {
        let free =
            self.offered.saturating_sub(sum(self.others(session).map(Claim::bytes))).saturating_sub(needed);
        let extra = if self.is_limited { headroom(free) } else { (free / 64).min(LOOSE_HEADROOM) };
        Room { needed, granted: needed.saturating_add(extra) }
    }
}
