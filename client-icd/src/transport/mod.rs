//! Reaching one server: its URL, the calls to its front, and the connections to a session's worker.

pub(crate) mod background;
mod dial;
mod early;
mod error;
mod front;
mod job;
mod lease;
mod tls;
mod url;
mod worker;

use std::fmt;
use std::time::Duration;

pub use dial::DialStage;
pub use error::{Error, Fault};
pub use front::{Front, FrontConnection, Return};
pub(crate) use job::JOB_TAG;
pub use lease::{Lease, now_millis};
pub use tls::Credentials;
pub use url::Url;
pub use worker::{Connection, Worker};

pub use crate::sys::socket::Address;

/// A loader lists every driver's devices while it starts, so a silent server must not hold up a
/// program for more than two seconds in all.
pub const LISTING_TIME: Duration = Duration::from_millis(1700);

/// A server that has shown that it is there gets this long to answer.
const OPENING_TIME: Duration = Duration::from_secs(10);

/// Where one server is.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    At(Address),
    /// A host and port from an SRV record. The host is looked up only if that server is asked.
    Host(String, u16),
}

impl Target {
    /// For a Unix socket, these are its path and 0.
    pub fn host_and_port(&self) -> (String, u16) {
        match self {
            Self::At(Address::Tcp(address)) => (address.ip().to_string(), address.port()),
            Self::At(Address::Unix(_)) => (self.to_string(), 0),
            Self::Host(host, port) => (host.clone(), *port),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(Address::Tcp(address)) => address.fmt(f),
            Self::At(Address::Unix(path)) => path.display().fmt(f),
            Self::Host(host, port) => write!(f, "{}:{port}", host.trim_end_matches('.')),
        }
    }
}
