//! The socket between the front and one worker. The front believes nothing that comes over it beyond
//! that session's own figures, since a kernel on a CPU device controls its worker.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use telecl_proto::link::descriptor;

const MESSAGE_BYTES: usize = 64 << 10;

/// Starts each line on stderr in which `describe` says what the sandbox lacks.
pub const GAP: &str = "sandbox: ";

/// What a process may reach, which it is told before it loads a driver.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    pub is_sandboxed: bool,
    /// Its identity's folder, which it may write in.
    pub cache: PathBuf,
    /// A folder of its own, which it may write in too. It has none if the disk was full at its start.
    pub scratch: Option<PathBuf>,
    /// Beyond the system's and the drivers' own files.
    pub readable: Vec<PathBuf>,
    /// Not to be read, even inside a folder that may be.
    pub secrets: Vec<PathBuf>,
    /// The most private memory that the operating system is to give it.
    pub data_bytes: Option<u64>,
}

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

pub struct Control(pub OwnedFd);

impl Control {
    /// The front's end, which never blocks, and the worker's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (front, worker) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::io::ioctl_fionbio(&front, true)?;
        Ok((Self(front), worker))
    }

    pub fn send(&self, message: &impl Serialize, passed: Option<BorrowedFd<'_>>) -> io::Result<()> {
        descriptor::send(self, &serde_json::to_vec(message)?, passed)
    }

    /// Fails with `UnexpectedEof` once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut bytes = vec![0; MESSAGE_BYTES];
        let (count, passed) = descriptor::receive(self, &mut bytes)?;
        Ok((serde_json::from_slice(&bytes[..count])?, passed))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
