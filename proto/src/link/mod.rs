//! One bidirectional stream of messages on a connection of its own, driven by whichever thread calls it.
//! It is a gRPC call, or between processes of one machine a pair of rings in shared memory.

mod call;
pub mod descriptor;
mod echo;
pub mod frame;
mod handshake;
pub mod lane;
pub mod share;
mod socket;
pub mod spin;
mod waker;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::shared::Rings;
use call::Call;
pub use echo::Echo;
pub use handshake::{Io, Kind, accept, connect};
pub use socket::{Socket, Stream};
pub use waker::Waker;
#[doc(hidden)]
pub use waker::Waker as Bell;

/// What rustls may buffer. More would save system calls, but not stay in the cache.
pub const TLS_BUFFER_BYTES: usize = 96 << 10;

/// Only `wait` blocks.
pub struct Link {
    socket: Arc<Socket>,
    wire: Wire,
}

enum Wire {
    Grpc(Mutex<Call>),
    Shared(Rings),
}

impl Link {
    pub fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }

    /// Sends a frame made with [`frame`]. What cannot leave yet waits for [`Self::flush`].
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

    /// Reads once, and appends the messages that are now complete. It flushes as well.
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

    /// In shared memory, says whether a thread keeps calling `wait`, so that the peer can spare itself
    /// and the socket a wake-up. Returns `false` for a link that always shows on its socket.
    pub fn attend(&self, is_attending: bool) -> bool {
        let Wire::Shared(rings) = &self.wire else { return false };
        rings.attend(is_attending);
        true
    }

    /// For a thread that has slept on the socket by itself, and been woken.
    pub fn note_woken(&self) {
        if let Wire::Shared(rings) = &self.wire {
            rings.take_wake_ups(&self.socket);
        }
    }
}

pub(crate) fn closed() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the connection closed")
}
