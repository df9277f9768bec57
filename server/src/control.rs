//! The socket between the front and one worker. It carries the session's assignment, and then each
//! of the session's connections as a file descriptor.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use prost::Message;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage};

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
        self.send(&assignment.encode_to_vec(), &mut SendAncillaryBuffer::default())
    }

    pub fn pass(&self, connection: BorrowedFd<'_>) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        let fds = [connection];
        ancillary.push(SendAncillaryMessage::ScmRights(&fds));
        self.send(&[0], &mut ancillary)
    }

    /// Never waits: a stuck worker must not hold up the front.
    fn send(&self, bytes: &[u8], ancillary: &mut SendAncillaryBuffer<'_, '_, '_>) -> io::Result<()> {
        net::sendmsg(&self.0, &[IoSlice::new(bytes)], ancillary, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
        Ok(())
    }

    pub fn receive_assignment(&self) -> io::Result<Assignment> {
        Ok(Assignment::decode(self.receive()?.0.as_slice())?)
    }

    pub fn receive_connection(&self) -> io::Result<Option<OwnedFd>> {
        Ok(self.receive()?.1)
    }

    /// Fails with `UnexpectedEof` once the front has closed its end, or has died.
    fn receive(&self) -> io::Result<(Vec<u8>, Option<OwnedFd>)> {
        let mut bytes = vec![0; 8 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut bytes)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
        })?;
        if received.bytes == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bytes.truncate(received.bytes);
        let connection = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        Ok((bytes, connection))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
