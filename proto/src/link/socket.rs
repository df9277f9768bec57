//! A socket that h2 and rustls can use without an async runtime.
//!
//! It never registers a task's waker. A thread that has polled it in vain sleeps in [`Socket::wait`] instead.

use std::future::Future;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{self, Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::sys::{AsFd, BorrowedFd, OwnedFd, Waker, socket};

/// How far a [`Stream`] reads ahead in one system call.
const READ_BYTES: usize = 128 << 10;

/// A connected TCP or Unix socket, which several threads may share.
pub struct Socket {
    fd: OwnedFd,
    /// Allows one read. Without this gate, a thread that only sends would take in replies that another
    /// thread is sleeping for, and h2 would buffer as much as the peer cares to send.
    may_read: AtomicBool,
    write_blocked: AtomicBool,
    reads: AtomicU64,
}

impl Socket {
    pub fn new(fd: OwnedFd) -> Arc<Self> {
        socket::configure(&fd);
        Arc::new(Self { fd, may_read: false.into(), write_blocked: false.into(), reads: 0.into() })
    }

    pub fn stream(self: &Arc<Self>) -> Stream {
        Stream { socket: self.clone(), buffer: Vec::with_capacity(READ_BYTES), taken: 0 }
    }

    /// Whether bytes are waiting for room in the socket.
    pub(super) fn is_write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    pub(super) fn allow_read(&self, allowed: bool) {
        self.may_read.store(allowed, Relaxed);
    }

    /// How many bytes have been read.
    pub fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    /// Whether bytes have arrived that nobody has read yet.
    pub fn has_input(&self) -> bool {
        socket::has_input(&self.fd)
    }

    /// Whether the peer has closed the connection, or the connection has failed. This reads nothing.
    pub fn has_hung_up(&self) -> bool {
        socket::has_hung_up(&self.fd)
    }

    /// Waits up to `patience` for the peer's first byte, and returns it without consuming it.
    pub fn peek(&self, patience: Duration) -> Option<u8> {
        self.wait(true, None, Some(patience));
        socket::peek(&self.fd)
    }

    /// Sends a byte whose only purpose is to wake the peer.
    pub(super) fn send_wake_up(&self) {
        // If the socket is full or closed, the peer has been woken already.
        let _ = socket::send(&self.fd, &[IoSlice::new(&[0])]);
    }

    /// Reads and drops the bytes that the peer's `send_wake_up` has sent. Returns whether the peer is still there.
    pub(super) fn discard_wake_ups(&self) -> bool {
        matches!(
            socket::receive(&self.fd, &mut ReadBuf::new(&mut [0; 64])),
            Poll::Ready(Ok(1..)) | Poll::Pending
        )
    }

    /// Ends the connection, and wakes every thread that waits on it.
    pub fn shut_down(&self) {
        socket::shut_down(&self.fd);
    }

    /// Sleeps until there is something to read (if `to_read`), room for blocked bytes, a wake-up of
    /// `waker`, or the timeout. Returns whether the socket is ready.
    pub fn wait(&self, to_read: bool, waker: Option<&Waker>, timeout: Option<Duration>) -> bool {
        socket::wait(&self.fd, to_read, self.is_write_blocked(), waker, timeout)
    }

    /// Runs a future, such as a handshake, that waits for nothing but this socket.
    pub fn block_on<T>(
        &self,
        deadline: Instant,
        future: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let mut future = pin!(future);
        loop {
            if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(task::Waker::noop())) {
                return result;
            }
            let left = deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut)?;
            self.allow_read(self.wait(true, None, Some(left)));
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The error for a connection that the peer has closed.
pub(super) fn closed() -> io::Error {
    io::Error::new(ErrorKind::ConnectionAborted, "the connection closed")
}

/// Reads and writes a [`Socket`]. It reads ahead, since rustls asks for one record at a time.
pub struct Stream {
    socket: Arc<Socket>,
    buffer: Vec<u8>,
    /// How many bytes of `buffer` the caller has been given.
    taken: usize,
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, buffer, taken } = self.get_mut();
        if *taken == buffer.len() {
            if !socket.may_read.swap(false, Relaxed) {
                return Poll::Pending;
            }
            // Without TLS the caller has room for a whole chunk, and reading straight into that saves a copy.
            if out.remaining() >= READ_BYTES / 2 {
                let bytes = ready!(socket::receive(&socket.fd, out))?;
                socket.reads.fetch_add(bytes as u64, Relaxed);
                return Poll::Ready(Ok(()));
            }
            buffer.clear();
            *taken = 0;
            ready!(socket::receive_into_spare(&socket.fd, buffer))?;
            socket.reads.fetch_add(buffer.len() as u64, Relaxed);
        }
        let count = out.remaining().min(buffer.len() - *taken);
        out.put_slice(&buffer[*taken..][..count]);
        *taken += count;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let sent = socket::send(&self.socket.fd, parts);
        self.socket.write_blocked.store(sent.is_pending(), Relaxed);
        Poll::Ready(match ready!(sent) {
            // Failing here would lose the peer's last messages, which may still be unread. The read that
            // follows them reports that the connection has closed.
            Err(error) if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
                Ok(parts.iter().map(|part| part.len()).sum())
            }
            result => result,
        })
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
