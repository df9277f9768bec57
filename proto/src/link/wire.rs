//! A link: one stream of messages in each direction, over either kind of wire.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use super::call::Call;
use super::ring::Rings;
use super::socket::Socket;
use crate::sys::Waker;

/// Carries messages both ways on one connection. No method blocks, apart from [`Self::wait`].
pub struct Link {
    pub(super) socket: Arc<Socket>,
    pub(super) wire: Wire,
}

pub(super) enum Wire {
    Grpc(Mutex<Call>),
    Shared(Rings),
}

impl Link {
    pub fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }

    /// Sends a frame made with [`super::frame`]. Bytes that do not fit yet are kept until [`Self::flush`].
    pub fn send(&self, frame: Bytes) -> io::Result<()> {
        match &self.wire {
            Wire::Grpc(call) => call.lock().send(frame),
            Wire::Shared(rings) => rings.send(&self.socket, Some(frame)),
        }
    }

    pub fn flush(&self) -> io::Result<()> {
        match &self.wire {
            Wire::Grpc(call) => call.lock().drive(),
            Wire::Shared(rings) => rings.send(&self.socket, None),
        }
    }

    /// Reads once, appends the messages that are now complete, and flushes.
    pub fn receive(&self, messages: &mut Vec<Bytes>) -> io::Result<()> {
        match &self.wire {
            Wire::Grpc(call) => call.lock().receive(&self.socket, messages),
            Wire::Shared(rings) => rings.receive(&self.socket, messages),
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self.wire, Wire::Shared(_))
    }

    /// Whether bytes are waiting for room.
    pub fn is_write_blocked(&self) -> bool {
        match &self.wire {
            Wire::Grpc(_) => self.socket.is_write_blocked(),
            Wire::Shared(rings) => rings.is_blocked(),
        }
    }

    /// Sleeps until there is something to read (if `to_read`), room for blocked bytes, a wake-up of
    /// `waker`, or the timeout. Returns whether the link is ready.
    pub fn wait(&self, to_read: bool, waker: Option<&Waker>, timeout: Option<Duration>) -> bool {
        let Wire::Shared(rings) = &self.wire else { return self.socket.wait(to_read, waker, timeout) };
        if timeout != Some(Duration::ZERO) {
            let was_attending = rings.attend(false);
            if !rings.is_ready(to_read) && self.socket.wait(true, waker, timeout) {
                rings.take_wake_ups(&self.socket);
            }
            rings.attend(was_attending);
        }
        rings.is_ready(to_read)
    }

    /// Tells a peer in shared memory whether a thread here is polling the link. While one is, the peer sends no
    /// wake-up on the socket. Returns `false` for a gRPC link, whose every message makes its socket readable.
    pub fn attend(&self, is_attending: bool) -> bool {
        let Wire::Shared(rings) = &self.wire else { return false };
        rings.attend(is_attending);
        true
    }

    /// A thread that sleeps on the socket by other means than [`Self::wait`] calls this when the socket wakes it.
    pub fn note_woken(&self) {
        if let Wire::Shared(rings) = &self.wire {
            rings.take_wake_ups(&self.socket);
        }
    }
}
