//! Listening sockets.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use telecl_proto::invite::HostPort;
use tokio::net::{TcpListener, UnixListener, UnixStream};

#[derive(Clone)]
pub enum Address {
    Tcp(HostPort),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix("unix:") {
            // `unix:///PATH`, as clients write it, is the same place.
            Some(path) if !path.is_empty() => Ok(Self::Unix(path.strip_prefix("//").unwrap_or(path).into())),
            _ => Ok(Self::Tcp(text.parse().ok().context("expected HOST:PORT or unix:PATH")?)),
        }
    }
}

/// A Unix socket's mode.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Access {
    User = 0o600,
    Group = 0o660,
    All = 0o666,
}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, PathBuf),
}

pub struct Accepted {
    pub fd: OwnedFd,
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
    /// `access` is for a Unix socket.
    pub async fn bind(address: &Address, access: Access) -> Result<Self> {
        match address {
            Address::Tcp(address) => {
                let bound = TcpListener::bind(address.as_str()).await;
                Ok(Self::Tcp(bound.with_context(|| format!("cannot listen on {address}"))?))
            }
            Address::Unix(path) => {
                let bound = bind_unix(path, access as u32).await;
                Ok(Self::Unix(
                    bound.with_context(|| format!("cannot listen on unix:{}", path.display()))?,
                    path.clone(),
                ))
            }
        }
    }

    /// The next connection, whatever fails meanwhile.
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
                Ok(Accepted { fd: stream.into_std()?.into(), source: Source::Host(from.ip().to_canonical()) })
            }
            Self::Unix(listener, _) => {
                let (stream, _) = listener.accept().await?;
                Ok(Accepted {
                    source: Source::User(stream.peer_cred()?.uid()),
                    fd: stream.into_std()?.into(),
                })
            }
        }
    }
}

/// The file's permissions are the socket's admission.
async fn bind_unix(path: &Path, mode: u32) -> io::Result<UnixListener> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
    {
        // Left by a server that was killed.
        fs::remove_file(path)?;
    }
    // Nobody can connect before `listen`, so the mode is right from the first connection.
    let socket = tokio::net::UnixSocket::new_stream()?;
    socket.bind(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
    socket.listen(1024)
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(listener) => listener.local_addr().map_err(|_| fmt::Error)?.fmt(f),
            Self::Unix(_, path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            // A file that stays is replaced at the next start.
            let _ = fs::remove_file(path);
        }
    }
}
