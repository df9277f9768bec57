//! Reaching a server: its URL, its front's two calls, and the connections to a session's worker.

mod front;
mod tls;
mod worker;

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use telecl_proto::invite::{self, HostPort, Invite};

pub use front::list_all;
pub use tls::Credentials;
pub use worker::{Connection, Worker};

/// A loader lists every driver's devices while it starts, so a silent server must not hold up a
/// program for more than two seconds in all.
const LISTING_TIME: Duration = Duration::from_millis(1700);

/// A server that has answered once gets longer.
const OPENING_TIME: Duration = Duration::from_secs(10);

/// A parsed URL. It displays without its secret.
#[derive(Clone)]
pub enum Server {
    Invited(Invite),
    /// By mutual TLS.
    Certified(HostPort, Credentials),
    Insecure(HostPort),
    Unix(PathBuf),
}

/// The one address to which all of a session's connections go.
#[derive(Clone, Debug)]
enum Resolved {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// A sentence for the user, saying what failed and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Server {
    /// What a call on a new connection takes: TCP's handshake, TLS's, and the call itself.
    pub fn round_trips_to_call(&self) -> usize {
        match self {
            Self::Invited(_) | Self::Certified(..) => 3,
            Self::Insecure(_) => 2,
            Self::Unix(_) => 1,
        }
    }
}

impl Server {
    fn parse(url: &str, credentials: &Credentials) -> Result<Self, Error> {
        if url.starts_with(invite::SCHEME) {
            url.parse().map(Self::Invited).map_err(|error| Error(error.to_string()))
        } else if let Some(address) = url.strip_prefix("tcp://") {
            address
                .trim_end_matches('/')
                .parse()
                .map(Self::Insecure)
                .map_err(|error| Error(error.to_string()))
        } else if let Some(address) = url.strip_prefix("tls://") {
            let address = address
                .trim_end_matches('/')
                .parse::<HostPort>()
                .map_err(|error| Error(error.to_string()))?;
            Ok(Self::Certified(address, credentials.clone()))
        } else if let Some(path) = url.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            std::path::absolute(path).map(Self::Unix).map_err(|_| Error("expected unix:///PATH".into()))
        } else {
            Err(Error(
                "expected an invite (telecl://...), tls://HOST:PORT, tcp://HOST:PORT or unix:///PATH".into(),
            ))
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invited(invite) => write!(f, "{}{}", invite::SCHEME, invite.address),
            Self::Certified(address, _) => write!(f, "tls://{address}"),
            Self::Insecure(address) => write!(f, "tcp://{address}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}
