//! The socket between the front and one worker. The front believes nothing that comes over it beyond
//! that session's own figures, since a kernel on a CPU device controls its worker.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::sys::sandbox::Confinement;

/// Starts each line on stderr in which `describe` says what the sandbox lacks.
pub const GAP: &str = "sandbox: ";

/// All that a worker learns of its session.
#[derive(Default, Serialize, Deserialize)]
pub struct Assignment {
    /// The SHA-256 of the session's secret.
    pub secret_digest: [u8; 32],
    /// DER and PKCS #8, made for this session alone. Empty without TLS.
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
    /// Whether the client came by a Unix socket, and so may be able to share memory.
    pub is_local: bool,
    /// Whether a proxy is in the way, so that an open connection does not show that the client is there.
    pub is_relayed: bool,
    pub resume_for: Duration,
    pub terms: Terms,
}

/// The identity's quota, as far as the worker applies it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    /// The ids of the devices that it may use, each as its two halves.
    pub devices: Vec<(u64, u64)>,
    pub memory: Option<u64>,
    /// How much of that this session has to begin with.
    pub credit: u64,
    pub time_limit: Option<Duration>,
}

/// How far a session's credit runs ahead of what it holds: so little that an identity's idle sessions take
/// little from its busy ones.
pub fn headroom(quota: u64) -> u64 {
    (quota / 64).min(16 << 20)
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    Confine(Confinement),
    Assign(Assignment),
    /// It comes with one of the session's sockets.
    Connect,
    /// To a `Request`.
    Answer(u64),
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has loaded the drivers, and found the devices with these ids, each as its two halves.
    Ready(Vec<(u64, u64)>),
    /// Sent every second, and so also a sign of life.
    Status(Status),
    Request(Request),
    /// The client has said goodbye, and the worker is about to exit.
    Closed,
    /// Why it is about to exit.
    Ending(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// For `wanted` bytes in all, or as near as can be, unless `needed` cannot be had. The answer is how much
    /// the session has now.
    Credit { needed: u64, wanted: u64 },
    /// To use these devices, by their places among all. The answer is 1 if it may.
    Devices(BTreeSet<usize>),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub devices: Vec<Usage>,
    pub is_connected: bool,
}

/// What a session holds on a device now, and what it has done there in all.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Its place among all.
    pub device: usize,
    pub memory_bytes: u64,
    pub busy: Duration,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub errors: u64,
}
