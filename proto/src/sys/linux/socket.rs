//! System calls on a connected stream socket. Only `wait` blocks, and none raises `SIGPIPE`, which the program that
//! has loaded the client may not be ignoring.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Poll, ready};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};
use tokio::io::ReadBuf;

use super::waker::Waker;

/// Makes TCP send small messages at once, and notice a peer that has vanished.
pub fn configure(socket: &OwnedFd) {
    // These fail on a Unix socket, which needs none of them.
    let _ = sockopt::set_tcp_nodelay(socket, true);
    let _ = sockopt::set_socket_keepalive(socket, true);
    let _ = sockopt::set_tcp_keepidle(socket, Duration::from_secs(30));
}

pub fn has_input(socket: &OwnedFd) -> bool {
    rustix::io::ioctl_fionread(socket).is_ok_and(|bytes| bytes > 0)
}

pub fn has_hung_up(socket: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(socket, PollFlags::RDHUP)], Some(&Timespec::default()))
        .is_ok_and(|ready| ready > 0)
}

pub fn peek(socket: &OwnedFd) -> Option<u8> {
    let mut byte = [0];
    let (count, _) = net::recv(socket, &mut byte, RecvFlags::PEEK | RecvFlags::DONTWAIT).ok()?;
    (count > 0).then_some(byte[0])
}

pub fn shut_down(socket: &OwnedFd) {
    // This fails only if the peer has closed the connection first.
    let _ = net::shutdown(socket, net::Shutdown::Both);
}

/// Sleeps until the socket can be read (if `to_read`) or written (if `to_write`), the peer hangs up, `waker` is
/// woken, or the timeout passes. Returns whether the socket is ready.
pub fn wait(
    socket: &OwnedFd,
    to_read: bool,
    to_write: bool,
    waker: Option<&Waker>,
    timeout: Option<Duration>,
) -> bool {
    let mut wanted = PollFlags::RDHUP;
    wanted.set(PollFlags::IN, to_read);
    wanted.set(PollFlags::OUT, to_write);
    let mut fds = [
        PollFd::new(socket, wanted),
        PollFd::from_borrowed_fd(waker.map_or(socket.as_fd(), Waker::as_fd), PollFlags::IN),
    ];
    let count = 1 + usize::from(waker.is_some());
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    // A signal only makes the call return early, which every caller allows for.
    let _ = poll(&mut fds[..count], timeout.as_ref());
    if let Some(waker) = waker.filter(|_| !fds[1].revents().is_empty()) {
        waker.clear();
    }
    !fds[0].revents().is_empty()
}

/// Appends what has arrived to `out`, and returns how many bytes that was. It is 0 at the end of the stream.
pub fn receive(socket: &OwnedFd, out: &mut ReadBuf<'_>) -> Poll<io::Result<usize>> {
    // SAFETY: the room goes only to `recv`, which never makes a byte uninitialised.
    let room = unsafe { out.unfilled_mut() };
    let (_, count) = ready!(unless_blocked(net::recv(socket, room, RecvFlags::DONTWAIT)))?;
    // SAFETY: `recv` has written that many bytes at the start of the room.
    unsafe { out.assume_init(count) };
    out.advance(count);
    Poll::Ready(Ok(count))
}

/// Appends what has arrived to `buffer`, up to its capacity.
pub fn receive_into_spare(socket: &OwnedFd, buffer: &mut Vec<u8>) -> Poll<io::Result<()>> {
    unless_blocked(net::recv(socket, rustix::buffer::spare_capacity(buffer), RecvFlags::DONTWAIT))
        .map_ok(drop)
}

/// Sends as much as fits, and returns how many bytes that was.
pub fn send(socket: &OwnedFd, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    unless_blocked(net::sendmsg(socket, parts, &mut SendAncillaryBuffer::default(), flags))
}

fn unless_blocked<T>(result: rustix::io::Result<T>) -> Poll<io::Result<T>> {
    match result {
        Err(Errno::AGAIN | Errno::INTR) => Poll::Pending,
        result => Poll::Ready(result.map_err(Into::into)),
    }
}
