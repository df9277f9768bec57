//! A socket, under the names that the rest of the code has for a descriptor.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use socket2::Socket;

/// A socket that never blocks. It is closed when its last clone is dropped.
#[derive(Clone)]
pub struct OwnedFd(Arc<Shared>);

struct Shared {
    socket: Socket,
    /// Windows does not wake a thread that waits on a socket when another shuts it down, so waiters look at this.
    is_shut_down: AtomicBool,
}

pub type BorrowedFd<'a> = &'a OwnedFd;

impl OwnedFd {
    pub fn new(socket: Socket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(Arc::new(Shared { socket, is_shut_down: false.into() })))
    }

    pub fn socket(&self) -> &Socket {
        &self.0.socket
    }

    pub fn is_shut_down(&self) -> bool {
        self.0.is_shut_down.load(SeqCst)
    }

    pub(super) fn note_shut_down(&self) {
        self.0.is_shut_down.store(true, SeqCst);
    }
}

impl PartialEq for OwnedFd {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub trait AsFd {
    fn as_fd(&self) -> BorrowedFd<'_>;
}

impl AsFd for OwnedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self
    }
}

impl<T: AsFd> AsFd for &T {
    fn as_fd(&self) -> BorrowedFd<'_> {
        T::as_fd(self)
    }
}

impl<T: AsFd> AsFd for Arc<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        T::as_fd(self)
    }
}
