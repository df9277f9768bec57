//! What sharing a process with a driver takes.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;
use std::time::Duration;

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

/// Ends the process now. A driver's exit handlers may wait for a kernel that never ends.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Writes out what a driver has printed through C's buffered streams.
pub fn flush_c_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(null_mut()) };
}

/// Unusable address space, which moves the driver's next allocation elsewhere while it lives.
pub struct Spacer(*mut c_void, usize);

impl Spacer {
    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: a new mapping, wherever the kernel likes.
        let mapped = unsafe {
            mmap_anonymous(null_mut(), size, ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE)
        };
        mapped.ok().map(|address| Self(address, size))
    }
}

impl Drop for Spacer {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made above, which nothing can have used.
        let _ = unsafe { munmap(self.0, self.1) };
    }
}

/// Whether a TCP peer's machine has left what was sent to it unanswered for `patience`. One that answers
/// that it has no room, as it does for a stopped program, is still there: `TCP_USER_TIMEOUT` would give it up.
pub fn is_unanswered(socket: BorrowedFd<'_>, patience: Duration) -> bool {
    // SAFETY: the structure is numbers alone, and the call is given its size.
    let info = unsafe {
        let (mut info, mut size) = (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as u32);
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &mut size,
        );
        info
    };
    (info.tcpi_retransmits > 0 || info.tcpi_probes > 1)
        && Duration::from_millis(info.tcpi_last_ack_recv.into()) > patience
}

/// How much of what was written to a socket its peer has not acknowledged yet.
pub fn undelivered_bytes(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one number.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}
