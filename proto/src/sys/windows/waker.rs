//! Waking a thread that sleeps in `WSAPoll`, which takes only sockets.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A socket that sends to itself. It stays readable from a call of `wake` until the next call of `clear`.
pub struct Waker {
    socket: UdpSocket,
    /// Whether a datagram is on its way, so that no other need be sent.
    is_woken: AtomicBool,
}

impl Waker {
    pub fn new() -> io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect(socket.local_addr()?)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, is_woken: false.into() })
    }

    pub fn wake(&self) {
        if !self.is_woken.swap(true, SeqCst) && self.socket.send(&[0]).is_err() {
            self.is_woken.store(false, SeqCst);
        }
    }

    /// Sleeps until the waker is woken or the timeout passes, and then clears the waker.
    pub fn wait(&self, timeout: Option<Duration>) {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // A failure only makes the call return early, which every caller allows for.
        let _ = poll(&mut [self.to_poll()], timeout.as_ref());
        self.clear();
    }

    pub fn clear(&self) {
        if self.socket.recv(&mut [0]).is_ok() {
            self.is_woken.store(false, SeqCst);
        }
    }

    pub fn to_poll(&self) -> PollFd<'_> {
        PollFd::new(&self.socket, PollFlags::IN)
    }
}
