//! Making and connecting TCP sockets.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use telecl_proto::sys::socket::wait;
use telecl_proto::sys::{AsFd, OwnedFd};
use tokio::net::TcpStream;

pub use crate::sys::address::Address;

const NO_UNIX: &str = "Windows cannot reach a server by a Unix socket: use an invite from `telecld invite`";

pub fn unix_path(_: &str) -> Result<PathBuf, &'static str> {
    Err(NO_UNIX)
}

pub async fn connect_unix(_: &Path) -> io::Result<TcpStream> {
    Err(io::Error::other(NO_UNIX))
}

fn tcp(address: &Address) -> io::Result<&SocketAddr> {
    match address {
        Address::Tcp(address) => Ok(address),
        Address::Unix(_) => Err(io::Error::other(NO_UNIX)),
    }
}

/// Makes a socket that can be connected to `address`.
pub fn open(address: &Address) -> io::Result<OwnedFd> {
    OwnedFd::new(Socket::new(Domain::for_address(*tcp(address)?), Type::STREAM, None)?)
}

/// Connects a socket that exists already, so that another thread can end the attempt by shutting the socket down.
pub fn connect(socket: impl AsFd, address: &Address, timeout: Duration) -> io::Result<()> {
    let fd = socket.as_fd();
    start_connecting(fd, tcp(address)?)?;
    let is_over = wait(fd, false, true, None, Some(timeout));
    match fd.socket().take_error()? {
        Some(error) => Err(error),
        None if fd.is_shut_down() => Err(ErrorKind::ConnectionAborted.into()),
        None if is_over => Ok(()),
        None => Err(ErrorKind::TimedOut.into()),
    }
}

/// Starts to connect a socket, and does not wait. The socket takes bytes once it is connected.
pub fn start_connecting(socket: impl AsFd, address: &SocketAddr) -> io::Result<()> {
    match socket.as_fd().socket().connect(&(*address).into()) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        connected => connected,
    }
}
