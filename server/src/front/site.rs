//! What all parts of the front share: the settings, the devices, the sessions, and the load that they make.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use opencl_sys::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_TYPE, CL_DEVICE_TYPE_CPU};
use parking_lot::Mutex;
use telecl_proto::placement::Applicant;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{DeviceLoad, Id, LeaseReply, PlatformDescription};
use tokio::sync::Notify;

use super::departures::LISTING_PATIENCE;
use super::identity::Identity;
use super::metrics::Metrics;
use super::quota::name_of;
use super::sessions::{Session, Sessions};
use super::settings::Settings;
use crate::control::{Request, Status};

pub struct Site {
    pub settings: Settings,
    platforms: Vec<PlatformDescription>,
    /// In the order of the platforms.
    pub devices: Vec<Served>,
    pub instance: Id,
    pub sessions: Mutex<Sessions>,
    /// Woken when a session's worker has gone.
    pub departures: Notify,
    pub metrics: Metrics,
}

pub struct Served {
    pub id: Id,
    /// From 1, as in the log and in quotas.
    pub number: usize,
    pub name: String,
    memory: u64,
    is_cpu: bool,
}

impl Site {
    pub fn new(settings: Settings, platforms: Vec<PlatformDescription>) -> Result<Arc<Self>> {
        let devices = (1..).zip(platforms.iter().flat_map(|platform| &platform.devices));
        let devices = devices.map(|(number, device)| Served {
            id: device.id.unwrap_or_default(),
            number,
            name: name_of(device),
            memory: device.info.as_ref().map_or(0, |info| info.number(CL_DEVICE_GLOBAL_MEM_SIZE)),
            is_cpu: device
                .info
                .as_ref()
                .is_some_and(|info| info.number(CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU != 0),
        });
        Ok(Arc::new(Self {
            devices: devices.collect(),
            sessions: Sessions::new(settings.options.limits()).into(),
            departures: Notify::new(),
            instance: Id::random(),
            metrics: Metrics::new()?,
            settings,
            platforms,
        }))
    }

    pub fn is_draining(&self) -> bool {
        self.sessions.lock().board.is_draining
    }

    pub fn platforms_for(&self, identity: &Identity) -> Vec<PlatformDescription> {
        self.settings.quotas.of(identity).view(&self.platforms)
    }

    /// The devices that an identity may use.
    pub fn devices_for(&self, identity: &Identity) -> Vec<Id> {
        self.settings.quotas.of(identity).devices(&self.platforms)
    }

    /// Whether an identity has a CPU device, on which its kernels control their worker.
    pub fn runs_native_code(&self, identity: &Identity) -> bool {
        let allowed = self.devices_for(identity);
        self.devices.iter().any(|device| device.is_cpu && allowed.contains(&device.id))
    }

    pub fn note_start(&self, identity: &Identity, has_worked: bool) {
        self.sessions.lock().board.note_start(identity, has_worked, Instant::now());
        if !has_worked {
            self.metrics.count_refusal("worker");
            tracing::warn!(%identity, "a worker has failed to start, or has not found every device: run `telecld doctor`");
        }
    }

    pub fn note_status(&self, session: Id, status: Status) {
        let mut sessions = self.sessions.lock();
        let Some(session) = sessions.live.get_mut(&session) else { return };
        session.note_connection(status.is_connected);
        for (usage, device) in
            status.devices.into_iter().filter_map(|it| Some((it, self.devices.get(it.device)?)))
        {
            let added = session.uses.entry(device.id).or_default().update(usage, session.started.elapsed());
            self.metrics.count_use(device, &session.pass.identity, &added);
        }
    }

    /// Decides on a request of a session's worker. If it `can_wait`, there is no answer yet while what it asks
    /// for is held by a session that may be leaving.
    pub fn answer(&self, session: Id, identity: &Identity, request: Request, can_wait: bool) -> Option<u64> {
        let mut sessions = self.sessions.lock();
        let arrived = sessions.live.get(&session).map(|own| own.started).filter(|_| can_wait);
        let is_awaited = |id: Id, other: &Session| {
            id != session && arrived.is_some_and(|arrived| other.may_be_leaving(arrived))
        };
        match request {
            Request::Credit { needed, wanted } => {
                let memory = self.settings.quotas.of(identity).memory().unwrap_or(0);
                let credit = sessions.credit(session, memory, needed, wanted);
                let may_come_free = || {
                    (sessions.live.iter())
                        .any(|(&id, other)| other.pass.identity == *identity && is_awaited(id, other))
                };
                (needed <= credit || needed > memory || !may_come_free()).then_some(credit)
            }
            Request::Devices(places) => {
                let allowed = self.devices_for(identity);
                let devices = places.into_iter().filter_map(|place| Some(self.devices.get(place)?.id));
                let devices: Vec<_> = devices.filter(|device| allowed.contains(device)).collect();
                if sessions.board.claim(session, &devices).is_ok() {
                    return Some(1);
                }
                let is_in_the_way =
                    |id| sessions.board.devices_of(id).iter().any(|device| devices.contains(device));
                if sessions.live.iter().any(|(&id, other)| is_in_the_way(id) && is_awaited(id, other)) {
                    return None;
                }
                self.metrics.count_refusal("device_full");
                Some(0)
            }
        }
    }

    /// As `loads_for`, once the sessions that are leaving no longer make a device look full to the applicant or
    /// take from its memory quota.
    pub async fn settled_loads_for(&self, applicant: &Applicant<Identity>) -> Vec<DeviceLoad> {
        let loads = self.loads_for(applicant);
        let is_full = loads.iter().any(|load| load.is_full);
        let has_memory_quota = self.settings.quotas.of(&applicant.who).memory().is_some();
        let is_in_the_way = |session: &Session| {
            (is_full || (has_memory_quota && session.pass.identity == applicant.who)) && session.is_leaving()
        };
        if !self.sessions.lock().live.values().any(is_in_the_way) {
            return loads;
        }
        self.await_departures(LISTING_PATIENCE, |sessions| sessions.live.values().any(is_in_the_way)).await;
        self.loads_for(applicant)
    }

    pub fn applicant(&self, identity: &Identity, lease: Option<Id>) -> Applicant<Identity> {
        let quota = self.settings.quotas.of(identity).sessions.unwrap_or(usize::MAX);
        Applicant { who: identity.clone(), quota, lease }
    }

    /// One for each device, in their order.
    pub fn loads(&self) -> Vec<DeviceLoad> {
        let mut sessions = self.sessions.lock();
        let load = |device: &Served| {
            let uses = || sessions.live.values().map(|session| session.use_of(device));
            let memory_used = uses().fold(0u64, |sum, used| sum.saturating_add(used.memory()));
            DeviceLoad {
                device: Some(device.id),
                busy_thousandths: (1000.0 * uses().map(|used| used.busy_share()).sum::<f64>().min(1.0))
                    as u32,
                memory_used,
                memory_size: device.memory,
                memory_free: device.memory.saturating_sub(memory_used),
                ..DeviceLoad::default()
            }
        };
        let mut loads: Vec<_> = self.devices.iter().map(load).collect();
        sessions.board.expire(Instant::now());
        sessions.board.count(&mut loads);
        loads
    }

    /// Those of the devices that an applicant may use, with the room that there is for it.
    pub fn loads_for(&self, applicant: &Applicant<Identity>) -> Vec<DeviceLoad> {
        let (mut loads, allowed) = (self.loads(), self.devices_for(&applicant.who));
        loads.retain(|load| load.device.is_some_and(|device| allowed.contains(&device)));
        let sessions = self.sessions.lock();
        sessions.board.describe(applicant, &mut loads);
        if let Some(quota) = self.settings.quotas.of(&applicant.who).memory() {
            let left = sessions.uncredited(&applicant.who, quota);
            loads.iter_mut().for_each(|load| load.memory_free = load.memory_free.min(left));
        }
        loads
    }

    pub fn lease(&self, applicant: &Applicant<Identity>, wish: Option<Wish>) -> LeaseReply {
        let (loads, now, mut is_granted) = (self.loads_for(applicant), Instant::now(), false);
        match wish {
            Some(Wish::Take(take)) => {
                is_granted = self.sessions.lock().board.take(applicant, &take, &loads, now)
            }
            Some(Wish::Wait(mut wait)) => {
                wait.devices = loads
                    .iter()
                    .filter_map(|load| load.device.filter(|id| wait.devices.contains(id)))
                    .collect();
                self.sessions.lock().board.wait(applicant, wait, now);
            }
            None => self.sessions.lock().board.release(applicant),
        }
        let ahead = self.sessions.lock().board.ahead_of(applicant) as u32;
        LeaseReply { is_granted, ahead, loads: self.loads_for(applicant) }
    }
}
