//! A connection to the front's own service, as tonic sees it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use telecl_proto::link::Io;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Sleep;

/// A client needs the front for one short call, so a connection that lingers is only in the way.
const LIFETIME: Duration = Duration::from_secs(30);

/// What the transport says about a client.
#[derive(Clone, Copy)]
pub enum Peer {
    Encrypted,
    Insecure,
    Local(u32),
}

pub struct Connection {
    io: Box<dyn Io>,
    peer: Peer,
    expiry: Pin<Box<Sleep>>,
    _room: OwnedSemaphorePermit,
}

impl Connection {
    pub fn new(io: Box<dyn Io>, peer: Peer, room: OwnedSemaphorePermit) -> Self {
        Self { io, peer, expiry: Box::pin(tokio::time::sleep(LIFETIME)), _room: room }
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
        self.peer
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
