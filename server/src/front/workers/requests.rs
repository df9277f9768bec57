//! Deciding whether a session gets the memory or the devices that its worker asks for.
//!
//! Each method returns `None` if there is no answer yet. That is so while what is asked for is held by another
//! session that may be leaving, or that is being parked to make room.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use telecl_proto::v1::Id;

use crate::front::devices::Device;
use crate::front::identity::Identity;
use crate::front::sessions::eviction::{self, NOTICE_TIME, Outlook};
use crate::front::sessions::{Table, departures};
use crate::front::settings::Policy;

/// A program may probe sizes in a loop, so after one wait in vain it does not wait for busy sessions for this long.
const DISCOURAGED: Duration = Duration::from_secs(5);

/// One request of a live session's.
pub struct Petition<'a> {
    pub table: &'a mut Table,
    pub policy: &'a Policy,
    pub session: Id,
    pub identity: &'a Identity,
    pub waited: Duration,
}

impl Petition<'_> {
    /// Returns the credit that the session has afterwards.
    pub fn credit(&mut self, needed: u64, wanted: u64) -> Option<u64> {
        // The quota may have been removed since the worker asked.
        let quota = self.policy.quotas.of(self.identity).memory.unwrap_or(u64::MAX);
        self.table.board.expire(Instant::now());
        let credit = self.table.change_credit(self.session, quota, needed, wanted);
        if credit >= needed || needed > quota {
            return Some(credit);
        }
        let (lack, credits) = self.table.credit_lack(self.identity, self.session, needed, quota);
        (!self.awaits_parking(lack, &credits) && !self.awaits_departure(&credits)).then_some(credit)
    }

    /// Returns the room that the session has on the device afterwards.
    pub fn room(&mut self, device: &Device, needed: u64) -> Option<u64> {
        self.table.board.expire(Instant::now());
        let granted =
            self.table.live.get(&self.session).map_or(0, |session| session.use_of(device).room.granted);
        let memory = self.table.memory_of(device, self.policy);
        let (lack, room) = (memory.lack(self.session, needed), memory.room_for(self.session, needed));
        if lack > 0 && needed > granted {
            let (refuses, could_fit) = (memory.refuses(self.session, needed), needed <= memory.offered);
            let gains = memory.of_others(self.session);
            if could_fit && (self.awaits_parking(lack, &gains) || (refuses && self.awaits_departure(&gains)))
            {
                return None;
            } else if refuses {
                return Some(granted);
            }
        }
        self.table.live.entry(self.session).and_modify(|session| session.grant(device, room));
        Some(room.granted)
    }

    /// Returns whether the session may use all of these devices.
    pub fn devices(&mut self, devices: &[Id]) -> Option<bool> {
        if self.table.board.claim(self.session, devices).is_ok() {
            return Some(true);
        }
        let mut places = eviction::places_on(self.table, devices);
        places.remove(&self.session);
        (!self.awaits_parking(1, &places) && !self.awaits_departure(&places)).then_some(false)
    }

    /// Whether any of these sessions may belong to a program that had ended before this one started.
    fn awaits_departure(&self, others: &HashMap<Id, u64>) -> bool {
        let Some(own) = self.table.live.get(&self.session) else { return false };
        let mut others = others.keys().filter_map(|id| self.table.live.get(id));
        self.waited < departures::LONGEST_WAIT && others.any(|other| other.may_be_leaving(own.started))
    }

    fn awaits_parking(&mut self, lack: u64, gains: &HashMap<Id, u64>) -> bool {
        let priority = self.policy.quotas.of(self.identity).priority();
        let outlook = eviction::make_room(self.table, self.policy, priority, lack, gains);
        let Some(own) = self.table.live.get_mut(&self.session) else { return false };
        match outlook {
            Outlook::Coming => self.waited < eviction::LONGEST_WAIT,
            Outlook::Busy if own.gave_up.is_some_and(|then| then.elapsed() < DISCOURAGED) => false,
            Outlook::Busy => {
                own.gave_up = (self.waited >= NOTICE_TIME).then(Instant::now);
                own.gave_up.is_none()
            }
            Outlook::Hopeless => false,
        }
    }
}
