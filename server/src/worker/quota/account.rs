//! The devices and memory that a session holds, its credit on its identity's quota, and its room on each device.
//!
//! Credit and room run a little ahead of what is held. Where memory is limited, that headroom is the client's
//! allowance: what it may allocate without waiting for an answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use bytesize::ByteSize;
use opencl_sys::{CL_DEVICE_NOT_AVAILABLE, CL_MEM_OBJECT_ALLOCATION_FAILURE};
use telecl_proto::{ClResult, ensure};

use super::holdings::Holdings;
use crate::control::{Bounds, Report, Request, Terms, headroom};
use crate::driver::{Context, Device};
use crate::meter::{Charge, Meter};
use crate::sys::control_socket::Control;
use crate::worker::refusals::{self, Cause};

/// Puts a request to the front, and returns its answer.
pub type Asker = Box<dyn FnMut(Request) -> u64 + Send>;

/// The answer may wait for other sessions to be parked, and this one is not idle meanwhile.
pub fn ask_front(control: Arc<Control>, answers: mpsc::Receiver<u64>, holdings: Arc<Holdings>) -> Asker {
    Box::new(move |request| {
        holdings.note_activity(false, true);
        control.send(&Report::Request(request)).ok().and_then(|()| answers.recv().ok()).unwrap_or(0)
    })
}

pub struct Account {
    holdings: Arc<Holdings>,
    pub quota: Option<u64>,
    limits_devices: bool,
    /// Whether the user is told why a charge fails. That is not so for one that will be tried again.
    pub explains_refusals: bool,
    ask: Asker,
    credit: u64,
    rooms: Vec<Room>,
    /// The bytes of all allocations that the client has made without waiting, and the most that it has been allowed.
    posted: u64,
    allowance: u64,
    /// What was held when credit and room were last looked at. It is `None` if they must be looked at anyway.
    reviewed: Option<u64>,
}

/// What the session may hold on one device.
struct Room {
    meter: Arc<Meter>,
    granted: u64,
    /// How much more the front last granted than was needed. It is `None` until the front has been asked.
    headroom: Option<u64>,
}

impl Room {
    fn spare(&self) -> u64 {
        self.granted.saturating_sub(self.meter.memory())
    }

    /// Returns whether there is now room for `needed` bytes.
    fn resize(&mut self, needed: u64, ask: &mut Asker) -> bool {
        self.granted = ask(Request::Room { device: self.meter.device, needed });
        self.granted.checked_sub(needed).map(|headroom| self.headroom = Some(headroom)).is_some()
    }
}

impl Account {
    pub fn new(terms: &Terms, holdings: Arc<Holdings>, ask: Asker) -> Self {
        Self {
            holdings,
            quota: terms.bounds.memory,
            limits_devices: terms.bounds.limits_devices,
            explains_refusals: true,
            ask,
            credit: terms.credit,
            rooms: Vec::new(),
            posted: 0,
            allowance: terms.first_allowance().unwrap_or(u64::MAX),
            reviewed: Some(0),
        }
    }

    fn held(&self) -> u64 {
        self.rooms.iter().map(|room| room.meter.memory()).sum()
    }

    /// What the session holds stays, even if it is more than the new bounds allow.
    pub fn set_bounds(&mut self, bounds: Bounds) {
        (self.quota, self.limits_devices, self.reviewed) = (bounds.memory, bounds.limits_devices, None);
        if self.quota.is_some() {
            let wanted = self.held();
            self.credit = (self.ask)(Request::Credit { needed: 0, wanted });
        }
        self.rooms.iter_mut().for_each(|room| _ = room.resize(room.meter.memory(), &mut self.ask));
    }

    /// Gets the front's permission to use these devices.
    pub fn claim(&mut self, devices: &[Arc<Device>]) -> ClResult {
        let has = |rooms: &[Room], device: &Device| {
            rooms.iter().any(|room| room.meter.device == device.meter.device)
        };
        if !devices.iter().all(|device| has(&self.rooms, device)) {
            let wanted = devices.iter().map(|device| device.meter.device).collect();
            ensure((self.ask)(Request::Devices(wanted)) != 0, CL_DEVICE_NOT_AVAILABLE)?;
        }
        let mut meters = self.holdings.meters.lock();
        for device in devices.iter().rev() {
            meters.retain(|meter| meter.device != device.meter.device);
            meters.insert(0, device.meter.clone());
            if !has(&self.rooms, device) {
                self.rooms.push(Room { meter: device.meter.clone(), granted: 0, headroom: None });
                self.reviewed = None;
            }
        }
        Ok(())
    }

    /// Counts a command that was refused, on the device of the latest context.
    pub fn count_error(&self) {
        self.holdings.meters.lock().first().inspect(|meter| meter.count_error());
    }

    pub fn count_checkpoint(&self) {
        self.holdings.checkpoints.fetch_add(1, Relaxed);
    }

    /// A context's memory counts on its first device.
    pub fn charge(&mut self, context: &Context, bytes: u64) -> ClResult<Charge> {
        let meter = &context.device().meter;
        if bytes > 0 {
            // What has been granted for an allocation that then fails is given back at the next review.
            self.reviewed = None;
            if let Err(refusal) = self.get_credit(bytes).and_then(|()| self.get_room(meter, bytes)) {
                if self.explains_refusals {
                    refusals::tell(Cause::Memory, refusal);
                }
                return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
            }
        }
        Ok(meter.charge(bytes))
    }

    fn get_credit(&mut self, bytes: u64) -> Result<(), String> {
        let Some(quota) = self.quota else { return Ok(()) };
        let needed = self.held().saturating_add(bytes);
        if needed > self.credit {
            self.credit =
                (self.ask)(Request::Credit { needed, wanted: needed.saturating_add(headroom(quota)) });
        }
        if needed <= self.credit {
            return Ok(());
        }
        let others = if needed <= quota { ", and the identity's other sessions have the rest" } else { "" };
        let [bytes, quota, held] = [bytes, quota, self.held()].map(ByteSize);
        Err(format!(
            "{bytes} more would exceed the memory quota of {quota}: this session holds {held}{others}"
        ))
    }

    fn get_room(&mut self, meter: &Meter, bytes: u64) -> Result<(), String> {
        let (held, room) =
            (meter.memory(), self.rooms.iter_mut().find(|room| room.meter.device == meter.device));
        if room.is_none_or(|room| {
            bytes <= room.spare() || room.resize(held.saturating_add(bytes), &mut self.ask)
        }) {
            return Ok(());
        }
        let [bytes, held] = [bytes, held].map(ByteSize);
        Err(format!(
            "the device has no room for {bytes} more: this session holds {held}, and other programs hold or have reserved \
             the rest of what the server offers"
        ))
    }

    /// Notes an allocation that the client counts against its allowance.
    pub fn note_posted(&mut self, bytes: u64) {
        self.posted = self.posted.saturating_add(bytes);
    }

    /// Keeps credit and room one headroom ahead of what is held. Returns the allowance, if the client should hear of it.
    pub fn review(&mut self) -> Option<u64> {
        let held = self.held();
        if self.reviewed.replace(held) != Some(held) {
            self.adjust(held);
        }
        let of_quota = self.quota.map(|quota| (self.credit.saturating_sub(held), headroom(quota)));
        let of_rooms = self.rooms.iter().map(|room| (room.spare(), room.headroom.unwrap_or(0)));
        let of_devices = self.limits_devices.then(|| of_rooms.min().unwrap_or_default());
        let (allowance, headroom) =
            match of_quota.into_iter().chain(of_devices).min_by_key(|it| it.0.min(it.1)) {
                Some((spare, headroom)) => (self.posted.saturating_add(spare.min(headroom)), headroom),
                None => (u64::MAX, 0),
            };
        let is_worth_telling = allowance < self.allowance || allowance - self.allowance > headroom / 2;
        is_worth_telling.then(|| {
            self.allowance = allowance;
            allowance
        })
    }

    fn adjust(&mut self, held: u64) {
        if let Some(headroom) = self.quota.map(headroom)
            && !(headroom / 2..=2 * headroom).contains(&self.credit.saturating_sub(held))
        {
            self.credit = (self.ask)(Request::Credit { needed: 0, wanted: held.saturating_add(headroom) });
        }
        for room in &mut self.rooms {
            let is_short =
                self.limits_devices && room.headroom.is_none_or(|headroom| room.spare() < headroom / 2);
            if is_short || room.spare() > 2 * room.headroom.unwrap_or(0) {
                room.resize(room.meter.memory(), &mut self.ask);
            }
        }
    }
}
