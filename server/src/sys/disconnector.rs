//! Breaking a connection that another task owns.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{Shutdown, shutdown};

/// A second descriptor for a socket. Dropping it leaves the connection as it is.
pub struct Disconnector(OwnedFd);

impl Disconnector {
    pub fn new(socket: &impl AsFd) -> io::Result<Self> {
        socket.as_fd().try_clone_to_owned().map(Self)
    }

    /// The socket's owner then reads the end of the stream, and cannot write.
    pub fn disconnect(self) {
        // This fails only if the peer has gone already.
        let _ = shutdown(self.0, Shutdown::Both);
    }
}
