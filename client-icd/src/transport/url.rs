//! The URL of a server or a farm.

use std::fmt;
use std::path::PathBuf;

use prost::Message;
use telecl_proto::invite::{self, HostPort, Invite};
use telecl_proto::prediction::{Digest, Hasher};
use telecl_proto::v1::Claims;

use super::{Credentials, Error, Fault};
use crate::sys::socket::unix_path;

/// An entry of `TELECL_SERVERS`. Displaying it leaves out an invite's secret.
#[derive(Clone)]
pub enum Url {
    Invited(Invite),
    /// A server that is reached by mutual TLS.
    Certified(HostPort, Credentials),
    Insecure(HostPort),
    Unix(PathBuf),
}

impl Url {
    pub fn parse(url: &str, credentials: &Credentials) -> Result<Self, Error> {
        let host =
            |address: &str| address.trim_end_matches('/').parse().map_err(|error| Fault::Url.because(error));
        if url.starts_with(invite::SCHEME) {
            // A mail or a terminal may have broken the line.
            let joined: String = url.split_whitespace().collect();
            joined.parse().map(Self::Invited).map_err(|error| Fault::Url.because(error))
        } else if let Some(address) = url.strip_prefix("tcp://") {
            host(address).map(Self::Insecure)
        } else if let Some(address) = url.strip_prefix("tls://") {
            Ok(Self::Certified(host(address)?, credentials.clone()))
        } else if let Some(path) = url.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            unix_path(path).map(Self::Unix).map_err(|problem| Fault::Url.because(problem))
        } else {
            Err(Fault::Url.because(
                "expected an invite (telecl://...), tls://HOST:PORT, tcp://HOST:PORT or unix:///PATH",
            ))
        }
    }

    /// Returns the host and port, or as the error the path of a Unix socket.
    pub fn place(&self) -> Result<&HostPort, &PathBuf> {
        match self {
            Self::Invited(Invite { address, .. }) | Self::Certified(address, _) | Self::Insecure(address) => {
                Ok(address)
            }
            Self::Unix(path) => Err(path),
        }
    }

    pub fn uses_tls(&self) -> bool {
        matches!(self, Self::Invited(_) | Self::Certified(..))
    }

    /// A hash of whom the client trusts here, and as whom it is known. It leaves the address out, so that it is the
    /// same for all servers of a farm.
    pub fn authority_and_identity(&self) -> Option<Digest> {
        let hasher = match self {
            Self::Invited(Invite { pin, credential, .. }) => {
                Hasher::new("invite").with(pin).with(Claims::decode(credential.claims.clone()).ok()?.name)
            }
            Self::Certified(_, Credentials { authorities, chain, .. }) => {
                let read = |path: &Option<PathBuf>| std::fs::read(path.as_ref()?).ok();
                Hasher::new("certificate").with(read(authorities)?).with(read(chain)?)
            }
            Self::Insecure(_) => Hasher::new("anonymous"),
            Self::Unix(_) => Hasher::new("local user"),
        };
        Some(hasher.finish())
    }

    /// How many round trips a call on a new connection takes: TCP's handshake, TLS's, and the call itself.
    pub fn round_trips_to_call(&self) -> usize {
        usize::from(self.place().is_ok()) + usize::from(self.uses_tls()) + 1
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invited(invite) => write!(f, "{}{}", invite::SCHEME, invite.address),
            Self::Certified(address, _) => write!(f, "tls://{address}"),
            Self::Insecure(address) => write!(f, "tcp://{address}"),
            Self::Unix(path) => write!(f, "unix://{}", path.display()),
        }
    }
}
