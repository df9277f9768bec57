//! System calls on a TCP socket. Only `wait` blocks.

use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::task::{Poll, ready};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::TcpKeepalive;
use tokio::io::ReadBuf;

use super::handle::OwnedFd;
use super::waker::Waker;

/// How long a waiter may take to see that its socket has been shut down, if the peer does not answer that by closing.
pub const SLICE: Duration = Duration::from_millis(100);

/// Makes TCP send small messages at once, and notice a peer that has vanished.
pub(crate) fn configure(fd: &OwnedFd) {
    // The connection works without these.
    let _ = fd.socket().set_tcp_nodelay(true);
    let _ = fd.socket().set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)));
}

pub(crate) fn has_input(fd: &OwnedFd) -> bool {
    peek(fd).is_some()
}

pub(crate) fn has_hung_up(fd: &OwnedFd) -> bool {
    wait(fd, false, false, None, Some(Duration::ZERO))
}

pub(crate) fn peek(fd: &OwnedFd) -> Option<u8> {
    let mut byte = [0];
    let (count, _) = rustix::net::recv(fd.socket(), &mut byte, rustix::net::RecvFlags::PEEK).ok()?;
    (count > 0).then_some(byte[0])
}

/// Only the sending half is shut down. Windows would answer bytes for the other half with a reset, and so lose those that
/// it has yet to send.
pub(crate) fn shut_down(fd: &OwnedFd) {
    fd.note_shut_down();
    // This fails only if the socket is not connected.
    let _ = fd.socket().shutdown(Shutdown::Write);
}

/// Sleeps until the socket can be read (if `to_read`) or written (if `to_write`), the peer hangs up, `waker` is
/// woken, or the timeout passes. Returns whether the socket is ready.
pub fn wait(
    fd: &OwnedFd,
    to_read: bool,
    to_write: bool,
    waker: Option<&Waker>,
    timeout: Option<Duration>,
) -> bool {
    let mut wanted = PollFlags::empty();
    wanted.set(PollFlags::IN, to_read);
    wanted.set(PollFlags::WRNORM, to_write);
    let started = Instant::now();
    while !fd.is_shut_down() {
        let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(started.elapsed()));
        let socket = PollFd::new(fd.socket(), wanted);
        let mut fds = [socket.clone(), waker.map_or(socket, Waker::to_poll)];
        let count = 1 + usize::from(waker.is_some());
        let ready = poll(&mut fds[..count], Timespec::try_from(left.min(SLICE)).ok().as_ref());
        if let Some(waker) = waker.filter(|_| !fds[1].revents().is_empty()) {
            waker.clear();
        }
        if ready != Ok(0) || left <= SLICE {
            return !fds[0].revents().is_empty();
        }
    }
    true
}

/// Appends what has arrived to `out`, and returns how many bytes that was. It is 0 at the end of the stream.
pub(crate) fn receive(fd: &OwnedFd, out: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
    // SAFETY: the room goes only to `recv`, which never makes a byte uninitialised.
    let count = ready!(receive_into(fd, unsafe { out.unfilled_mut() }))?;
    // SAFETY: `recv` has written that many bytes at the start of the room.
    unsafe { out.assume_init(count) };
    out.advance(count);
    Poll::Ready(Ok(count))
}

/// Appends what has arrived to `buffer`, up to its capacity.
pub(crate) fn receive_into_spare(fd: &OwnedFd, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
    let count = ready!(receive_into(fd, buffer.spare_capacity_mut()))?;
    // SAFETY: `recv` has written that many bytes after the buffer's last.
    unsafe { buffer.set_len(buffer.len() + count) };
    Poll::Ready(Ok(()))
}

fn receive_into(fd: &OwnedFd, room: &mut [MaybeUninit<u8>]) -> Poll<io::Result<usize>> {
    match unless_blocked(fd, fd.socket().recv(room)) {
        Poll::Pending if fd.is_shut_down() => Poll::Ready(Ok(0)),
        received => received,
    }
}

/// Sends as much as fits, and returns how many bytes that was.
pub(crate) fn send(fd: &OwnedFd, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
    match unless_blocked(fd, fd.socket().send_vectored(parts)) {
        _ if fd.is_shut_down() => Poll::Ready(Err(ErrorKind::BrokenPipe.into())),
        Poll::Ready(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {
            Poll::Ready(Err(ErrorKind::BrokenPipe.into()))
        }
        sent => sent,
    }
}

fn unless_blocked(fd: &OwnedFd, result: io::Result<usize>) -> Poll<io::Result<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        // The socket is still connecting, unless that has failed.
        Err(error) if error.kind() == ErrorKind::NotConnected => match fd.socket().take_error()? {
            Some(failure) => Poll::Ready(Err(failure)),
            None if !fd.is_shut_down() && has_hung_up(fd) => Poll::Ready(Err(error)),
            None => Poll::Pending,
        },
        result => Poll::Ready(result),
    }
}
