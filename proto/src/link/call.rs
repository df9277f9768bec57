//! A streaming gRPC call, on h2 alone.
//!
//! The wire is ordinary gRPC, but tonic is left out here: it needs a runtime, whose I/O thread adds
//! a switch between threads to every round trip, and its codec copies every payload.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;

use super::frame::Deframer;
use super::socket::{Socket, closed};

/// Makes an HTTP/2 connection read and write what it can. It returns `Ready` once the connection has closed.
pub(super) type Drive = Box<dyn FnMut(&mut Context<'_>) -> Poll<Result<(), h2::Error>> + Send>;

pub(super) struct Call {
    /// `None` once the connection has closed.
    pub drive: Option<Drive>,
    pub send: h2::SendStream<Bytes>,
    pub receive: Incoming,
    pub deframer: Deframer,
}

/// The peer's side of the call.
pub(super) enum Incoming {
    /// The worker has yet to accept the call.
    Awaited(h2::client::ResponseFuture),
    Open(h2::RecvStream),
    Refused,
}

impl Incoming {
    /// Gives the stream of the peer's messages, once there is one.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Poll<io::Result<&mut h2::RecvStream>> {
        match self {
            Self::Open(stream) => Poll::Ready(Ok(stream)),
            Self::Awaited(response) => {
                let response = ready!(Pin::new(response).poll(context)).ok().filter(|response| {
                    response.status() == http::StatusCode::OK
                        && !response.headers().contains_key("grpc-status")
                });
                *self = response.map_or(Self::Refused, |response| Self::Open(response.into_body()));
                self.poll(context)
            }
            Self::Refused => Poll::Ready(Err(closed())),
        }
    }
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
        let context = &mut Context::from_waker(Waker::noop());
        let Poll::Ready(stream) = self.receive.poll(context)? else { return Ok(()) };
        while let Poll::Ready(part) = stream.poll_data(context) {
            let part = part.and_then(Result::ok).ok_or_else(closed)?;
            // This fails only on a stream that has ended, which the next poll reports.
            let _ = stream.flow_control().release_capacity(part.len());
            self.deframer.feed(part);
            while let Some(message) = self.deframer.next_message()? {
                messages.push(message);
            }
        }
        Ok(())
    }
}
