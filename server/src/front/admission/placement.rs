//! The server's side of placement: the devices and the load that a client is shown, and its lease.

use std::sync::Arc;
use std::time::Instant;

use telecl_proto::placement::Applicant;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{DeviceLoad, Id, LeaseReply, PlatformDescription};

use crate::front::devices::Devices;
use crate::front::identity::Identity;
use crate::front::sessions::departures::LONGEST_LISTING_WAIT;
use crate::front::sessions::{Session, Sessions};
use crate::front::settings::Live;

pub struct Placement {
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
}

impl Placement {
    pub fn platforms_for(&self, identity: &Identity) -> Vec<PlatformDescription> {
        self.devices.platforms_for(&self.live.quota_of(identity))
    }

    /// The loads to list for an identity. This first waits a moment for sessions that are leaving, if they make a
    /// device look full or take from the identity's memory quota.
    pub async fn settled_loads_for(&self, identity: &Identity) -> Vec<DeviceLoad> {
        let applicant = self.live.get().quotas.applicant(identity, None);
        let loads = self.loads_for(&applicant);
        let is_full = loads.iter().any(|load| load.is_full);
        let has_memory_quota = self.live.quota_of(identity).memory.is_some();
        let is_in_the_way = |session: &Session| {
            (is_full || (has_memory_quota && session.principal.identity == *identity)) && session.is_leaving()
        };
        if !self.sessions.lock().live.values().any(is_in_the_way) {
            return loads;
        }
        self.sessions.wait_while(LONGEST_LISTING_WAIT, |table| table.live.values().any(is_in_the_way)).await;
        self.loads_for(&applicant)
    }

    /// Takes or renews a lease, or a place in the queue for one. Without a `wish`, it releases either.
    pub fn lease(&self, identity: &Identity, lease: Option<Id>, wish: Option<Wish>) -> LeaseReply {
        let applicant = &self.live.get().quotas.applicant(identity, lease);
        let (loads, now, mut is_granted) = (self.loads_for(applicant), Instant::now(), false);
        match wish {
            Some(Wish::Take(take)) => {
                is_granted = self.sessions.lock().board.take(applicant, &take, &loads, now)
            }
            Some(Wish::Wait(mut wait)) => {
                let allowed = loads.iter().filter_map(|load| load.device);
                wait.devices = allowed.filter(|id| wait.devices.contains(id)).collect();
                self.sessions.lock().board.wait(applicant, wait, now);
            }
            None => self.sessions.lock().board.release(applicant),
        }
        let ahead = self.sessions.lock().board.ahead_of(applicant) as u32;
        LeaseReply { is_granted, ahead, loads: self.loads_for(applicant) }
    }

    /// The loads of the devices that an applicant may use, each with the room that there is for this applicant.
    fn loads_for(&self, applicant: &Applicant<Identity>) -> Vec<DeviceLoad> {
        let (quota, mut table) = (&self.live.quota_of(&applicant.who), self.sessions.lock());
        let (mut loads, allowed) = (table.loads(&self.devices), self.devices.ids_allowed_by(quota));
        loads.retain(|load| load.device.is_some_and(|device| allowed.contains(&device)));
        table.board.describe(applicant, &mut loads);
        if let Some(memory) = quota.memory {
            let left = table.memory_left(&applicant.who, memory);
            loads.iter_mut().for_each(|load| load.memory_free = load.memory_free.min(left));
        }
        loads
    }
}
