//! One bidirectional gRPC call on a connection of its own, driven by whichever thread calls it.
//!
//! The wire is ordinary gRPC, but tonic is left out here: it needs a runtime, whose I/O thread adds
//! a hand-over to every round trip, and its codec copies every payload.

mod bell;
pub mod frame;
mod handshake;
pub mod lane;
mod socket;
pub mod spin;

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;

pub use bell::Bell;
use frame::Deframer;
pub use handshake::{Io, Kind, accept, connect};
pub use socket::{Socket, Stream};

/// What rustls should be allowed to buffer, so that a whole chunk leaves in one system call.
pub const TLS_BUFFER_BYTES: usize = 2 * crate::limits::CHUNK_BYTES;

/// Makes an HTTP/2 connection read and write what it can. Ready once the connection has closed.
type Drive = Box<dyn FnMut(&mut Context<'_>) -> Poll<Result<(), h2::Error>> + Send>;

/// No method blocks. Sleep in [`Socket::wait`].
pub struct Link {
    socket: Arc<Socket>,
    call: Mutex<Call>,
}

struct Call {
    /// `None` once the connection has closed.
    drive: Option<Drive>,
    send: h2::SendStream<Bytes>,
    receive: h2::RecvStream,
    deframer: Deframer,
}

impl Link {
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    /// Sends a frame made with [`frame`]. What the socket cannot take yet waits for [`Self::flush`].
    pub fn send(&self, frame: Bytes) -> io::Result<()> {
        let mut call = self.call.lock();
        call.send.send_data(frame, false).map_err(|_| closed())?;
        call.drive()
    }

    pub fn flush(&self) -> io::Result<()> {
        self.call.lock().drive()
    }

    /// Reads the socket once, and appends the messages that are now complete.
    pub fn receive(&self, messages: &mut Vec<Bytes>) -> io::Result<()> {
        let mut call = self.call.lock();
        self.socket.allow_read(true);
        let driven = call.drive();
        self.socket.allow_read(false);
        // A peer's last words count, even if its connection closed right behind them.
        call.take_messages(messages).and(driven)
    }
}

impl Call {
    fn drive(&mut self) -> io::Result<()> {
        let drive = self.drive.as_mut().ok_or_else(closed)?;
        if drive(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.drive = None;
            return Err(closed());
        }
        Ok(())
    }

    fn take_messages(&mut self, messages: &mut Vec<Bytes>) -> io::Result<()> {
        while let Poll::Ready(part) = self.receive.poll_data(&mut Context::from_waker(Waker::noop())) {
            let part = part.and_then(Result::ok).ok_or_else(closed)?;
            // Fails only on a stream that has ended, which the next poll reports.
            let _ = self.receive.flow_control().release_capacity(part.len());
            self.deframer.feed(part);
            while let Some(message) = self.deframer.next_message()? {
                messages.push(message);
            }
        }
        Ok(())
    }
}

fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed")
}
