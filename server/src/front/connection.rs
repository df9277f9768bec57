//! A connection to the front's own service, as tonic sees it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use telecl_proto::link::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::identity::Pass;
use super::listen::Source;
use super::lobby::Place;

/// A client needs the front for one short call, so a connection that lingers is only in the way.
const LIFETIME: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Peer {
    pub proof: Proof,
    pub source: Source,
    /// The address that the connection came to, for TCP.
    pub own_address: Option<SocketAddr>,
}

/// How a client shows who it is.
#[derive(Clone)]
pub enum Proof {
    Invite,
    /// Verified already. `None` if it has no usable name.
    Certificate(Option<Pass>),
    User(u32),
    NotNeeded,
}

pub struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    expiry: Pin<Box<Sleep>>,
    _place: Place,
}

impl Connection {
    pub fn new(io: Box<dyn Io>, peer: Peer, place: Place) -> Self {
        Self { io, peer, expiry: Box::pin(tokio::time::sleep(LIFETIME)), _place: place }
    }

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
