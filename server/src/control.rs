//! The messages between the front and one worker, which travel over `sys::control_socket`. The front believes a
//! worker only about that worker's own session, since a kernel on a CPU device can take control of its worker.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::sys::sandbox::Confinement;

/// The prefix of each line on stderr in which `telecld describe` names a protection that the sandbox lacks.
pub const GAP: &str = "sandbox: ";

/// All that a worker learns of its session.
#[derive(Default, Serialize, Deserialize)]
pub struct Assignment {
    /// The SHA-256 of the session's secret.
    pub secret_digest: [u8; 32],
    /// A certificate in DER, made for this session alone. It is empty if the session has no TLS.
    pub certificate: Vec<u8>,
    /// The certificate's private key, in PKCS #8.
    pub key: Vec<u8>,
    /// Whether the client came by a Unix socket, and so may be able to share memory.
    pub is_local: bool,
    /// Whether a proxy is in the way, so that an open connection does not show that the client is there.
    pub is_relayed: bool,
    /// How long the session is kept while its client is absent.
    pub resume_for: Duration,
    pub terms: Terms,
}

/// The identity's quota, as far as the worker applies it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    /// The ids of the devices that the session may use, each as its high and its low half.
    pub devices: Vec<(u64, u64)>,
    pub bounds: Bounds,
    /// The part of the memory quota which is set aside for this session at first. The worker can ask for more.
    pub credit: u64,
    /// See `OpenRequest.can_move`.
    pub can_move: bool,
    /// Whether the driver is given only a few commands at a time, so that the session can leave at short notice.
    pub is_paced: bool,
    /// It is set only for a session that can be parked.
    pub park_after: Option<Duration>,
}

/// The terms that a reload can change while the session runs.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bounds {
    /// The memory quota of all of the identity's sessions together.
    pub memory: Option<u64>,
    /// Whether the server offers only a part of each device's memory.
    pub limits_devices: bool,
    pub time_limit: Option<Duration>,
}

impl Terms {
    /// See `Opened.allowance`. A session has no room on any device yet.
    pub fn first_allowance(&self) -> Option<u64> {
        if self.bounds.limits_devices { Some(0) } else { self.bounds.memory.map(|_| self.credit) }
    }
}

/// How much more credit a session is given than it uses, so that its worker need not ask for each allocation. It is
/// small, so that an identity's idle sessions take little of the quota from its busy ones.
pub fn headroom(quota: u64) -> u64 {
    (quota / 64).min(16 << 20)
}

/// A message from the front to a worker.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Confine(Confinement),
    /// The file of the parked session that it is to bring back, if any, comes with this message.
    Assign(Assignment),
    /// A new connection from the session's client, whose socket comes with this message.
    Connect,
    /// A link to another server, with the high and the low half of its id. Its socket comes with this message.
    Peer((u64, u64)),
    /// The answer to the worker's last `Request`.
    Answer(u64),
    Bounds(Bounds),
    /// What the session may now do on the device with this index.
    Access(usize, Access),
    /// The worker is to ask its client to move the session.
    Move,
    /// The worker is to write its session to the socket that comes with this message. It goes on only if the front then
    /// closes that.
    Park,
}

/// Whether a session may give a device work, which is launches, copies and fills.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Access {
    /// No other session is using the device. The worker holds nothing back, and reports no `Demand`.
    #[default]
    Alone,
    /// It may, a few milliseconds' worth at a time.
    Open,
    Closed,
}

/// A worker reports this after each `Order::Access`, when it changes, and every `DEMAND_INTERVAL` while it has work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Demand {
    #[default]
    Idle,
    /// The session has work that is ready, and the driver has none of its work.
    Waiting,
    Running,
    /// The driver has had the same work for so long that nobody should wait for its end.
    RunningLong,
}

pub const DEMAND_INTERVAL: Duration = Duration::from_millis(100);

impl Demand {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::RunningLong)
    }
}

/// A message from a worker to the front.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The worker has loaded the drivers, and found the devices with these ids, each as its high and its low half.
    Ready(Vec<(u64, u64)>),
    /// This is sent at least every second, so it is also the worker's heartbeat.
    Status(Status),
    Request(Request),
    /// What the session needs of a contended device, and its `Usage::busy` there.
    Demand {
        device: usize,
        demand: Demand,
        busy: Duration,
    },
    /// The client has said goodbye, and the worker is about to exit.
    Closed,
    /// The worker is about to exit with a failure, for this reason.
    Ending(String),
    /// The worker is about to exit, since its client has been absent for over this time.
    Absent(Duration),
    /// What the client has said of a move: where the session has gone, or why it stays.
    Move(Result<Move, String>),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    /// The client's name for the other server.
    pub destination: String,
    pub bytes: u64,
    pub pause: Duration,
    /// Whether its contents went from server to server.
    #[serde(default)]
    pub is_direct: bool,
}

impl fmt::Display for Move {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (way, size) = (if self.is_direct { "directly " } else { "" }, ByteSize(self.bytes));
        write!(f, "{way}to {}, with {size} and a pause of {:.1?}", self.destination, self.pause)
    }
}

/// Something that a worker needs the front's permission for, since other sessions compete for it.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Asks for a credit of `wanted` bytes in all, or as near as the quota allows. If it does not allow even `needed`,
    /// nothing changes. The answer is the credit that the session now has.
    Credit { needed: u64, wanted: u64 },
    /// Asks for room for `needed` bytes in all on the device with this index. The answer is the room that the session
    /// now has there. That includes some headroom, or else is what it had before, and too little.
    Room { device: usize, needed: u64 },
    /// Asks to use the devices with these indices. The answer is 1 if the session may, and 0 if not.
    Devices(BTreeSet<usize>),
}

pub const REST: Duration = Duration::from_millis(200);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub devices: Vec<Usage>,
    pub is_connected: bool,
    /// How many checkpoints the client has taken with this worker.
    pub checkpoints: u64,
    /// Whether the session can be parked, and has been unused for `REST`.
    pub is_resting: bool,
    /// Whether the session has been unused for `park_after`.
    pub is_idle: bool,
    /// Whether the client has been absent for so long that the session ends unless it can be parked.
    pub has_lapsed: bool,
}

/// What a session holds on a device now, and what it has done there in all.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// The device's index among all of the server's devices.
    pub device: usize,
    pub memory_bytes: u64,
    /// For how long the driver has had work of the session's.
    pub busy: Duration,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub errors: u64,
}
