//! What the kernel knows of a TCP connection's peer.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

/// Whether the peer's machine has left what was sent to it unanswered for `patience`. A machine that answers that it
/// has no room, as it does for a stopped program, is still there, although `TCP_USER_TIMEOUT` would give it up.
pub fn is_unanswered(socket: &impl AsFd, patience: Duration) -> bool {
    // SAFETY: the structure holds only numbers, for which zeros are valid.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let (socket, mut size) = (socket.as_fd().as_raw_fd(), size_of::<libc::tcp_info>() as u32);
    // SAFETY: the call is given the structure with its size.
    unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut size) };
    (info.tcpi_retransmits > 0 || info.tcpi_probes > 1)
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) > patience
}

/// How much of what was written to a socket its peer has not acknowledged yet.
pub fn undelivered_bytes(socket: &impl AsFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one number.
    unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}
