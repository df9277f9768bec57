//! Listening sockets.

use std::net::IpAddr;
use std::{fmt, io};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpStream};

use crate::front::settings::Address;
use crate::sys::unix_socket::{Access, UnixListener};

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Accepted {
    /// A connection to a Unix socket has this type too. See `UnixListener::accept`.
    pub stream: TcpStream,
    pub source: Source,
}

/// Where a connection comes from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Host(IpAddr),
    /// The user at the other end of a Unix socket.
    User(u32),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(address) => address.fmt(f),
            Self::User(_) => f.write_str("local"),
        }
    }
}

impl Listener {
    /// `access` matters only for a Unix socket.
    pub async fn bind(address: &Address, access: Access) -> Result<Self> {
        match address {
            Address::Tcp(address) => {
                let bound = TcpListener::bind(address.as_str()).await;
                Ok(Self::Tcp(bound.with_context(|| format!("cannot listen on {address}"))?))
            }
            Address::Unix(path) => {
                let bound = UnixListener::bind(path, access).await;
                Ok(Self::Unix(bound.with_context(|| format!("cannot listen on unix:{}", path.display()))?))
            }
        }
    }

    pub fn port(&self) -> Option<u16> {
        let Self::Tcp(listener) = self else { return None };
        listener.local_addr().ok().map(|address| address.port())
    }

    /// Waits for the next connection. A failure to accept is logged, and followed by another attempt.
    pub async fn next(&self) -> Accepted {
        loop {
            match self.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => tracing::warn!("cannot accept a connection: {error}"),
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    async fn accept(&self) -> io::Result<Accepted> {
        match self {
            Self::Tcp(listener) => {
                let (stream, from) = listener.accept().await?;
                stream.set_nodelay(true)?;
                Ok(Accepted { stream, source: Source::Host(from.ip().to_canonical()) })
            }
            Self::Unix(listener) => {
                let (stream, user) = listener.accept().await?;
                Ok(Accepted { stream, source: Source::User(user) })
            }
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(listener) => listener.local_addr().map_err(|_| fmt::Error)?.fmt(f),
            Self::Unix(listener) => write!(f, "unix:{}", listener.path().display()),
        }
    }
}
