//! A connection to the front's own service, as tonic sees it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use telecl_proto::link::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::connection_limit::Permit;
use super::listener::Source;
use crate::front::identity::Principal;

/// A connection is closed after this time. A client needs the front only for a short call, and a connection that
/// stays open counts towards the connection limit.
const LIFETIME: Duration = Duration::from_secs(30);

/// What is known about the client at the other end. tonic attaches this to each request.
#[derive(Clone)]
pub struct Peer {
    pub proof: Proof,
    pub source: Source,
    /// The server's own address on this connection, if it is TCP.
    pub own_address: Option<SocketAddr>,
}

/// How a client proves its identity.
#[derive(Clone)]
pub enum Proof {
    /// Each request must carry the credential of an invite.
    Invite,
    /// TLS has verified a client certificate. This holds `None` if the certificate has no usable name.
    Certificate(Option<Principal>),
    /// The operating system has named the user at the other end of a Unix socket.
    User(u32),
    /// The server runs with `--insecure`.
    NotNeeded,
}

pub struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    expiry: Pin<Box<Sleep>>,
    _permit: Permit,
}

impl Connection {
    pub fn new(io: Box<dyn Io>, peer: Peer, permit: Permit) -> Self {
        Self { io, peer, expiry: Box::pin(tokio::time::sleep(LIFETIME)), _permit: permit }
    }

    /// The stream, or an error once its lifetime is over.
    fn live(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Box<dyn Io>>> {
        match self.expiry.as_mut().poll(context) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(Pin::new(&mut self.io)),
        }
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().live(context)?.poll_read(context, out)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().live(context)?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().live(context)?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().live(context)?.poll_shutdown(context)
    }
}
