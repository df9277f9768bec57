//! Making and connecting stream sockets.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use telecl_proto::sys::descriptor::above_stdio;
use tokio::net::UnixStream;

pub use crate::sys::address::Address;

/// The address of the Unix socket that a URL names, or what is wrong with the URL.
pub fn unix_path(path: &str) -> Result<PathBuf, &'static str> {
    std::path::absolute(path).map_err(|_| "expected unix:///PATH")
}

pub async fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(path).await
}

/// Makes a socket that can be connected to `address`.
pub fn open(address: &Address) -> io::Result<OwnedFd> {
    let family = match address {
        Address::Tcp(address) if address.is_ipv6() => AddressFamily::INET6,
        Address::Tcp(_) => AddressFamily::INET,
        Address::Unix(_) => AddressFamily::UNIX,
    };
    above_stdio(net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

/// Connects a socket that exists already, so that another thread can end the attempt by shutting the socket down.
pub fn connect(socket: impl AsFd, address: &Address, timeout: Duration) -> io::Result<()> {
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(timeout))?;
    let connected = match address {
        Address::Tcp(address) => net::connect(&socket, address),
        Address::Unix(path) => net::connect(&socket, &SocketAddrUnix::new(path)?),
    };
    Ok(connected.map_err(|error| if error == Errno::INPROGRESS { Errno::TIMEDOUT } else { error })?)
}

/// Starts to connect a TCP socket, and does not wait. The socket takes bytes once it is connected.
pub fn start_connecting(socket: impl AsFd, address: &SocketAddr) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    match net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
