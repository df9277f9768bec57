//! The socket between the front and one worker. It carries the session's assignment, and then each
//! of the session's connections as a file descriptor.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use prost::Message;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use telecl_proto::link::descriptor;

/// All that a worker learns of its session. The key is made for this session alone.
#[derive(Message)]
pub struct Assignment {
    #[prost(string, tag = "1")]
    pub secret: String,
    /// DER. Empty for a session without TLS.
    #[prost(bytes = "vec", tag = "2")]
    pub certificate: Vec<u8>,
    /// PKCS #8.
    #[prost(bytes = "vec", tag = "3")]
    pub key: Vec<u8>,
    /// Whether the client came by a Unix socket, and so may be able to share memory.
    #[prost(bool, tag = "4")]
    pub is_local: bool,
}

pub struct Control(pub OwnedFd);

impl Control {
    /// The front's end and the worker's.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (front, worker) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        Ok((Self(front), worker))
    }

    pub fn assign(&self, assignment: &Assignment) -> io::Result<()> {
        descriptor::send(self, &assignment.encode_to_vec(), None)
    }

    pub fn pass(&self, connection: BorrowedFd<'_>) -> io::Result<()> {
        descriptor::send(self, &[0], Some(connection))
    }

    /// Like the next, it fails with `UnexpectedEof` once the front has closed its end, or has died.
    pub fn receive_assignment(&self) -> io::Result<Assignment> {
        let mut bytes = vec![0; 8 << 10];
        let (count, _) = descriptor::receive(self, &mut bytes)?;
        Ok(Assignment::decode(&bytes[..count])?)
    }

    pub fn receive_connection(&self) -> io::Result<Option<OwnedFd>> {
        Ok(descriptor::receive(self, &mut [0])?.1)
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
