//! The server's side of placement: the devices and the load that a client is shown, and its lease.

use std::sync::Arc;
use std::time::Instant;

use telecl_proto::placement::Applicant;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{DeviceLoad, Id, LeaseReply, PlatformDescription, Wait};

use crate::front::devices::Devices;
use crate::front::identity::Identity;
use crate::front::sessions::departures::LONGEST_LISTING_WAIT;
use crate::front::sessions::{Session, Sessions, eviction};
use crate::front::settings::Live;

pub struct Placement {
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
}

impl Placement {
    pub fn platforms_for(&self, identity: &Identity) -> Vec<PlatformDescription> {
        self.devices.platforms_for(&self.live.quota_of(identity), &self.live.get())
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
                is_granted = self.sessions.lock().board.take(applicant, &take, &loads, now);
                if is_granted && take.memory > 0 {
                    self.free_reserved_memory(identity, &take.devices);
                }
            }
            Some(Wish::Wait(mut wait)) => {
                let allowed = loads.iter().filter_map(|load| load.device);
                wait.devices = allowed.filter(|id| wait.devices.contains(id)).collect();
                self.sessions.lock().board.wait(applicant, wait.clone(), now);
                self.make_place(applicant, &wait);
            }
            None => self.sessions.lock().board.release(applicant),
        }
        let ahead = self.sessions.lock().board.ahead_of(applicant) as u32;
        LeaseReply { is_granted, ahead, loads: self.loads_for(applicant) }
    }

    /// Has the idle sessions parked whose memory a lease has been promised, before they wake.
    fn free_reserved_memory(&self, identity: &Identity, leased: &[Id]) {
        let (policy, mut table) = (self.live.get(), self.sessions.lock());
        for device in self.devices.all().iter().filter(|device| leased.contains(&device.id)) {
            let memory = table.memory_of(device, &policy);
            let (lack, gains) = (
                memory.taken().saturating_sub(memory.offered),
                table.live.keys().map(|&id| (id, memory.of(id))).collect(),
            );
            eviction::make_room(&mut table, &policy, policy.quotas.of(identity).priority(), lack, &gains);
        }
    }

    /// Has an idle session parked for the first client in the queue, if only a place on a device is lacking.
    fn make_place(&self, applicant: &Applicant<Identity>, wait: &Wait) {
        let (loads, policy, mut table) = (self.loads_for(applicant), self.live.get(), self.sessions.lock());
        let wished =
            loads.iter().filter(|load| load.device.is_some_and(|device| wait.devices.contains(&device)));
        let (full, open): (Vec<&DeviceLoad>, Vec<_>) = wished.partition(|load| load.is_full);
        if open.len() < wait.count as usize
            && table.board.ahead_of(applicant) == 0
            && !table.board.is_shut_to(applicant)
        {
            let places =
                eviction::places_on(&table, &full.iter().filter_map(|load| load.device).collect::<Vec<_>>());
            eviction::make_room(&mut table, &policy, policy.quotas.of(&applicant.who).priority(), 1, &places);
        }
    }

    /// The loads of the devices that an applicant may use, each with the room that there is for this applicant.
    fn loads_for(&self, applicant: &Applicant<Identity>) -> Vec<DeviceLoad> {
        let (who, policy, mut table) = (&applicant.who, self.live.get(), self.sessions.lock());
        let (quota, mut loads) = (policy.quotas.of(who), table.loads(&self.devices, &policy));
        let yields =
            |it: &Session| eviction::is_idle(it) && eviction::yields_to(it, quota.priority(), &policy);
        let mut own_unused = 0u64;
        for (device, load) in self.devices.all().iter().zip(&mut loads) {
            let memory = table.memory_of(device, &policy);
            let idle = table.live.iter().filter(|(_, session)| yields(session)).map(|(&id, _)| memory.of(id));
            load.memory_free = memory.offered.saturating_sub(idle.fold(memory.taken(), u64::saturating_sub));
            own_unused = own_unused.saturating_add(memory.unused_by(who));
        }
        let kept = table.of(who).filter(|session| !yields(session)).map(|session| session.credit);
        let left = kept.chain([own_unused]).fold(quota.memory.unwrap_or(u64::MAX), u64::saturating_sub);
        loads.iter_mut().for_each(|load| load.memory_free = load.memory_free.min(left));
        let allowed = self.devices.ids_allowed_by(quota);
        loads.retain(|load| load.device.is_some_and(|device| allowed.contains(&device)));
        table.board.describe(applicant, &mut loads);
        loads
    }
}
