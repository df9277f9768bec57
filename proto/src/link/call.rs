//! A streaming gRPC call, on h2 alone.
//!
//! The wire is ordinary gRPC, but tonic is left out here: it needs a runtime, whose I/O thread adds
//! a switch between threads to every round trip, and its codec copies every payload.

use std::io;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use super::frame::Deframer;
use super::socket::{Socket, closed};

/// Makes an HTTP/2 connection read and write what it can. It returns `Ready` once the connection has closed.
pub(super) type Drive = Box<dyn FnMut(&mut Context<'_>) -> Poll<Result<(), h2::Error>> + Send>;

pub(super) struct Call {
    /// `None` once the connection has closed.
    pub drive: Option<Drive>,
    pub send: h2::SendStream<Bytes>,
    pub receive: h2::RecvStream,
    pub deframer: Deframer,
}

impl Call {
    pub fn send(&mut self, frame: Bytes) -> io::Result<()> {
        self.send.send_data(frame, false).map_err(|_| closed())?;
        self.drive()
    }

    pub fn receive(&mut self, socket: &Socket, messages: &mut Vec<Bytes>) -> io::Result<()> {
        socket.allow_read(true);
        let driven = self.drive();
        socket.allow_read(false);
        // The peer's last messages are delivered even if the connection closed right after them.
        self.take_messages(messages).and(driven)
    }

    pub fn drive(&mut self) -> io::Result<()> {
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
            // This fails only on a stream that has ended, which the next poll reports.
            let _ = self.receive.flow_control().release_capacity(part.len());
            self.deframer.feed(part);
            while let Some(message) = self.deframer.next_message()? {
                messages.push(message);
            }
        }
        Ok(())
    }
}
