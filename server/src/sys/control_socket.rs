//! The socket between the front and one worker. Each packet is one message in JSON, and may carry another socket.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Stdio;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::Serialize;
use serde::de::DeserializeOwned;
use telecl_proto::sys::descriptor;
use tokio::io::Interest;
use tokio::net::UnixStream;

const MESSAGE_BYTES: usize = 64 << 10;

/// One end of the socket. The messages that it carries are defined in `crate::control`.
pub struct Control(pub OwnedFd);

impl Control {
    /// Returns the front's end, which never blocks, and the other end, which is to be the worker's stdin.
    pub fn pair() -> io::Result<(Self, Stdio)> {
        let (front, worker) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        rustix::io::ioctl_fionbio(&front, true)?;
        Ok((Self(front), worker.into()))
    }

    /// Sends a message without waiting. It fails if the other end has stopped reading.
    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        descriptor::send(self, &serde_json::to_vec(message)?, None)
    }

    /// As `send`, and gives the other end a copy of `socket` with the message.
    pub fn send_with_socket(&self, message: &impl Serialize, socket: &impl AsFd) -> io::Result<()> {
        descriptor::send(self, &serde_json::to_vec(message)?, Some(socket.as_fd()))
    }

    /// Returns the next message, and the socket that came with it. Fails with `UnexpectedEof` once the other end
    /// is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        receive(self)
    }

    /// A second handle to the front's end, with which a task can wait for messages.
    pub fn async_receiver(&self) -> io::Result<AsyncReceiver> {
        Ok(AsyncReceiver(UnixStream::from_std(self.0.try_clone()?.into())?))
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The socket is not a stream, but tokio only watches its readiness, which is the same for every kind of socket.
pub struct AsyncReceiver(UnixStream);

impl AsyncReceiver {
    /// As `Control::receive`, but any socket that came with the message is closed.
    pub async fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, || receive(&self.0)).await.map(|(message, _)| message)
    }
}

fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let mut bytes = vec![0; MESSAGE_BYTES];
    let (count, passed) = descriptor::receive(socket, &mut bytes)?;
    Ok((serde_json::from_slice(&bytes[..count])?, passed))
}
