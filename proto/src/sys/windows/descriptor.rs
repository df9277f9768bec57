//! Short messages on a socket. Windows passes no descriptor with one, so no memory is ever shared with a server.

use std::io::{self, ErrorKind::Unsupported, Read, Write};
use std::time::Duration;

use super::handle::{AsFd, BorrowedFd, OwnedFd};

/// Windows keeps its standard streams apart from its sockets.
pub fn above_stdio(fd: OwnedFd) -> io::Result<OwnedFd> {
    Ok(fd)
}

/// Sends a short message without waiting.
pub fn send(socket: impl AsFd, bytes: &[u8], passed: Option<BorrowedFd<'_>>) -> io::Result<()> {
    if passed.is_some() { Err(Unsupported.into()) } else { socket.as_fd().socket().write_all(bytes) }
}

pub fn receive(_: impl AsFd, _: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    Err(Unsupported.into())
}

/// The stream on which Linux passes descriptors.
pub struct UnixStream(OwnedFd);

impl UnixStream {
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.0.socket().set_read_timeout(timeout)
    }

    pub fn set_nonblocking(&self, is_nonblocking: bool) -> io::Result<()> {
        self.0.socket().set_nonblocking(is_nonblocking)
    }
}

impl Read for UnixStream {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.socket().read(out)
    }
}

impl AsFd for UnixStream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        &self.0
    }
}

impl From<OwnedFd> for UnixStream {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl From<UnixStream> for OwnedFd {
    fn from(stream: UnixStream) -> Self {
        stream.0
    }
}
