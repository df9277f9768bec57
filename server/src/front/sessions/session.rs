//! One live session, as the front knows it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::limits::HEARTBEAT;
use telecl_proto::v1::Id;

use super::caller::Caller;
use super::departures::{ABSENCE, EXIT_REPORT_LIFETIME, GOODBYE_DELAY, LONGEST_WAIT};
use super::usage::{DeviceUse, Room};
use crate::admin::{JobLabel, Totals};
use crate::control::{Status, Usage};
use crate::front::devices::Device;
use crate::front::identity::Principal;
use crate::front::process::Worker;
use crate::front::shares::Times;

/// How long a session that could not be parked is left alone.
const PARKING_RETRY: Duration = Duration::from_secs(300);

/// Where the call that opened a session came from.
pub struct Origin {
    /// The client's address, as `telecld sessions` shows it.
    pub source: String,
    pub label: JobLabel,
    /// The client's process. A client of release 0.1.0 does not name it, nor does one that cannot find it out.
    pub caller: Option<Caller>,
    /// The id by which a repeat of the same call is recognized. See `OpenRequest.request`.
    pub request: Option<Id>,
    /// What an early connection calls the session. It is a hash of `request`.
    pub opening: Option<Id>,
    /// Whether a proxy or a tunnel is between the client and the server.
    pub is_relayed: bool,
    /// See `OpenRequest.can_move`.
    pub can_move: bool,
}

pub struct IssuedTicket {
    pub serial: Id,
    pub issued: Instant,
}

pub struct Session {
    pub worker: Arc<Worker>,
    pub principal: Principal,
    pub origin: Origin,
    pub secret_digest: [u8; 32],
    pub started: Instant,
    /// The devices that its identity could use when it started.
    pub allowed: Vec<Id>,
    /// The part of its identity's memory quota that is set aside for this session.
    pub credit: u64,
    pub is_connected: bool,
    /// The worker's latest report, without its devices.
    pub status: Status,
    /// Whether the server parks sessions, and this one's client can come back from that.
    pub may_park: bool,
    /// Whether its lease has reserved memory, which it would lose if it were parked.
    pub has_reservation: bool,
    /// Since when its worker has reported it as resting.
    pub resting_since: Option<Instant>,
    /// Whether it is to be parked because another session needs what it holds.
    pub is_evicted: bool,
    pub is_parking: bool,
    pub failed_to_park: Option<Instant>,
    /// When it last gave up waiting for other sessions to be parked.
    pub gave_up: Option<Instant>,
    /// The tickets on which other servers may make links to it, oldest first.
    pub tickets: Vec<IssuedTicket>,
    /// When the worker last reported the client as connected, or else when the session started.
    last_seen: Instant,
    /// When the client's connection was lost. A new connection clears it.
    hung_up: Option<Instant>,
    /// When another client last reported that this client's process had exited.
    exit_reported: Option<Instant>,
    /// What the session has used, by the id of the device.
    uses: HashMap<Id, DeviceUse>,
}

impl Session {
    pub fn new(
        worker: Arc<Worker>,
        principal: Principal,
        origin: Origin,
        secret_digest: [u8; 32],
        allowed: Vec<Id>,
        credit: u64,
    ) -> Self {
        let started = Instant::now();
        Self {
            worker,
            principal,
            origin,
            secret_digest,
            started,
            allowed,
            credit,
            is_connected: false,
            status: Status::default(),
            may_park: false,
            has_reservation: false,
            resting_since: None,
            is_evicted: false,
            is_parking: false,
            gave_up: None,
            failed_to_park: None,
            tickets: Vec::new(),
            last_seen: started,
            hung_up: None,
            exit_reported: None,
            uses: HashMap::new(),
        }
    }

    pub fn use_of(&self, device: &Device) -> DeviceUse {
        self.uses.get(&device.id).copied().unwrap_or_default()
    }

    pub fn grant(&mut self, device: &Device, room: Room) {
        self.uses.entry(device.id).or_default().room = room;
    }

    /// Whether it is worth trying to park it.
    pub fn can_be_parked(&self) -> bool {
        self.may_park && self.failed_to_park.is_none_or(|then| then.elapsed() > PARKING_RETRY)
    }

    /// The memory that the session holds on all devices together.
    pub fn memory(&self) -> u64 {
        self.uses.values().map(DeviceUse::memory).fold(0, u64::saturating_add)
    }

    pub fn totals(&self) -> Totals {
        self.uses.values().map(|used| used.totals).fold(Totals::default(), Totals::plus)
    }

    /// Records the worker's totals for a device, and returns how much they have grown.
    pub fn note_usage(&mut self, device: &Device, usage: Usage, times: Times) -> Totals {
        self.uses.entry(device.id).or_default().update(usage, times, self.started.elapsed())
    }

    /// Records the worker's report of whether the client is connected.
    pub fn note_connection(&mut self, is_connected: bool) {
        if is_connected {
            (self.last_seen, self.hung_up) = (Instant::now(), None);
        } else if self.is_connected {
            self.hung_up = Some(Instant::now());
        }
        self.is_connected = is_connected;
        self.close_if_orphaned();
    }

    /// Records another client's report that this client's process has exited.
    pub fn note_exit_report(&mut self) {
        self.exit_reported = Some(Instant::now());
        self.close_if_orphaned();
    }

    /// Whether the client's process has just been reported to have exited.
    fn is_orphaned(&self) -> bool {
        self.exit_reported.is_some_and(|then| then.elapsed() < EXIT_REPORT_LIFETIME)
    }

    /// A report of an exit can be wrong: copies of one virtual machine share a boot id, and each would take the
    /// others' processes for dead. So a session stays while the client's own machine holds its connection open. An
    /// open connection from a proxy proves nothing.
    fn close_if_orphaned(&self) {
        if self.is_orphaned() && (!self.is_connected || self.origin.is_relayed) {
            self.worker.close("its program had exited");
        }
    }

    /// Whether the client has had a connection, and has none now.
    pub fn is_absent(&self) -> bool {
        self.hung_up.is_some()
    }

    /// Whether the client has just hung up or exited, or the worker is ending.
    pub fn is_leaving(&self) -> bool {
        match self.worker.ending() {
            Some(ending) => ending.since.elapsed() < LONGEST_WAIT,
            None => self.is_orphaned() || self.hung_up.is_some_and(|then| then.elapsed() < HEARTBEAT),
        }
    }

    /// Whether the session may belong to a program that had ended before a new client `arrived`. The worker's next
    /// heartbeat settles that, so the new client waits only once for a session that stays, however often it is refused.
    pub fn may_be_leaving(&self, arrived: Instant) -> bool {
        self.is_leaving() || (self.last_seen < arrived + GOODBYE_DELAY && self.last_seen.elapsed() < ABSENCE)
    }
}
