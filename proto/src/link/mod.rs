//! One bidirectional stream of messages on a connection of its own, driven by whichever thread calls it.
//! Over a network it is a gRPC call. Between processes of one machine it is a pair of rings in shared memory.

mod call;
pub mod frame;
mod handshake;
pub mod lane;
mod ring;
pub mod share;
mod socket;
pub mod spin;
mod stall;
mod wire;

pub use handshake::{Io, Kind, accept, connect, connect_without_waiting};
pub use socket::{Socket, Stream};
pub use stall::StallDetector;
pub use wire::Link;

pub use crate::sys::Waker;
#[doc(hidden)]
pub use crate::sys::{Waker as Bell, descriptor};

/// How many outgoing bytes rustls may buffer. A larger buffer would save system calls, but not stay in the CPU's cache.
pub const TLS_BUFFER_BYTES: usize = 96 << 10;
