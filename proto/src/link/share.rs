//! Moving a command stream into shared memory. The client sends `SHARE` and the session's secret, the
//! worker answers with a byte and the memory's descriptor, and the client confirms with a byte.

use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use super::ring::Rings;
use super::socket::Socket;
use super::wire::{Link, Wire};
use crate::shared::{Arena, Flow};
use crate::sys::{AsFd, UnixStream, descriptor};

/// No HTTP/2 connection starts with an `S`, so a worker can tell the two apart by the first byte.
pub const GREETING: &[u8] = b"SHARE";

/// The client's side of the exchange. It fails on a socket that is relayed, as by SSH, since no descriptor arrives.
pub fn connect(stream: UnixStream, secret: &str, patience: Duration) -> io::Result<(Link, Arc<Arena>)> {
    stream.set_read_timeout(Some(patience))?;
    descriptor::send(&stream, &[GREETING, secret.as_bytes()].concat(), None)?;
    let (_, memory) = descriptor::receive(&stream, &mut [0])?;
    let memory = memory.ok_or_else(|| io::Error::other("no shared memory arrived"))?;
    let arena = Arena::open(descriptor::above_stdio(memory)?)?;
    descriptor::send(&stream, &[1], None)?;
    Ok((link(stream, &arena, Flow::ToServer), arena))
}

/// The worker's side of the exchange. `admits` checks the client's secret.
pub fn accept(
    mut stream: UnixStream,
    arena: &Arc<Arena>,
    admits: impl FnOnce(&[u8]) -> bool,
    patience: Duration,
) -> io::Result<Link> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(patience))?;
    let mut greeting = vec![0; GREETING.len() + crate::route::SECRET_BYTES];
    stream.read_exact(&mut greeting)?;
    if !greeting.strip_prefix(GREETING).is_some_and(admits) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "not a call that this session expects"));
    }
    descriptor::send(&stream, &[1], Some(arena.as_fd()))?;
    stream.read_exact(&mut [0])?;
    Ok(link(stream, arena, Flow::ToClient))
}

fn link(stream: UnixStream, arena: &Arc<Arena>, outgoing: Flow) -> Link {
    Link { socket: Socket::new(stream.into()), wire: Wire::Shared(Rings::new(arena.clone(), outgoing)) }
}
