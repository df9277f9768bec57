//! A socket that h2 and rustls can use without an async runtime.
//!
//! It never registers a waker: whoever polls it sleeps in [`Socket::wait`] instead.

use std::future::Future;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{self, Context, Poll};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Waker;

/// The most that one system call reads.
const READ_BYTES: usize = 128 << 10;

pub struct Socket {
    fd: OwnedFd,
    /// Allows one read. Without it, a thread that only sends would take in replies that another
    /// thread is sleeping for, and h2 would buffer as much as the peer cares to send.
    may_read: AtomicBool,
    write_blocked: AtomicBool,
    reads: AtomicU64,
}

impl Socket {
    pub fn new(fd: OwnedFd) -> Arc<Self> {
        // These fail on a Unix socket, which needs none of them.
        let _ = sockopt::set_tcp_nodelay(&fd, true);
        let _ = sockopt::set_socket_keepalive(&fd, true);
        let _ = sockopt::set_tcp_keepidle(&fd, Duration::from_secs(30));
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

    /// A count that goes up whenever something is read.
    pub fn reads(&self) -> u64 {
        self.reads.load(Relaxed)
    }

    /// Whether bytes have come that nobody has read yet.
    pub fn has_input(&self) -> bool {
        rustix::io::ioctl_fionread(&self.fd).is_ok_and(|bytes| bytes > 0)
    }

    /// Whether the peer has closed the connection, or it has failed. Reads nothing.
    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(&self.fd, PollFlags::RDHUP)];
        rustix::event::poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// The first byte that the peer has sent, which stays unread.
    pub fn peek(&self, patience: Duration) -> Option<u8> {
        let mut byte = [0];
        self.wait(true, None, Some(patience));
        let (count, _) = net::recv(&self.fd, &mut byte, RecvFlags::PEEK | RecvFlags::DONTWAIT).ok()?;
        (count > 0).then_some(byte[0])
    }

    /// Sends a byte that means nothing, to wake the peer.
    pub(crate) fn nudge(&self) {
        // If the socket is full or closed, the peer has been woken already.
        let _ = net::send(&self.fd, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    }

    /// Reads such bytes. Returns whether the peer is still there.
    pub(crate) fn discard_input(&self) -> bool {
        matches!(
            net::recv(&self.fd, &mut [0; 64], RecvFlags::DONTWAIT),
            Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR)
        )
    }

    /// Ends the connection, and wakes all that wait on it.
    pub fn shut_down(&self) {
        // Fails only if the peer got there first.
        let _ = net::shutdown(&self.fd, net::Shutdown::Both);
    }

    /// Sleeps until there is something to read (if `to_read`), room for blocked bytes, a wake-up of
    /// `waker`, or the timeout. Returns whether the socket is ready.
    pub fn wait(&self, to_read: bool, waker: Option<&Waker>, timeout: Option<Duration>) -> bool {
        let mut wanted = PollFlags::RDHUP;
        wanted.set(PollFlags::IN, to_read);
        wanted.set(PollFlags::OUT, self.is_write_blocked());
        let mut fds = [
            PollFd::new(&self.fd, wanted),
            PollFd::from_borrowed_fd(waker.map_or(self.fd.as_fd(), Waker::as_fd), PollFlags::IN),
        ];
        let count = 1 + usize::from(waker.is_some());
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        // A signal is one more early return, which every caller expects.
        let _ = rustix::event::poll(&mut fds[..count], timeout.as_ref());
        if let Some(waker) = waker.filter(|_| !fds[1].revents().is_empty()) {
            waker.clear();
        }
        !fds[0].revents().is_empty()
    }

    #[allow(unsafe_code)]
    fn read_into(&self, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        // SAFETY: `recv` only writes to the room, and says how much of it is now initialised.
        unsafe {
            let count = match net::recv(&self.fd, out.unfilled_mut(), RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => return Poll::Pending,
                result => result?.1,
            };
            self.reads.fetch_add(1, Relaxed);
            out.assume_init(count);
            out.advance(count);
        }
        Poll::Ready(Ok(()))
    }

    /// Runs a handshake whose only source of progress is this socket.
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
            let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
            self.allow_read(self.wait(true, None, Some(left)));
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The reading and writing end of a [`Socket`]. It reads ahead, since rustls asks for a record at a time.
pub struct Stream {
    socket: Arc<Socket>,
    buffer: Vec<u8>,
    taken: usize,
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, _: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { socket, buffer, taken } = self.get_mut();
        if *taken == buffer.len() {
            if !socket.may_read.swap(false, Relaxed) {
                return Poll::Pending;
            }
            // Without TLS, the caller has room for a whole chunk.
            if out.remaining() >= READ_BYTES / 2 {
                return socket.read_into(out);
            }
            buffer.clear();
            *taken = 0;
            match net::recv(&socket.fd, rustix::buffer::spare_capacity(buffer), RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::INTR) => return Poll::Pending,
                result => result?,
            };
            socket.reads.fetch_add(1, Relaxed);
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
        // The program that hosts the client may not be ignoring SIGPIPE.
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let result = net::sendmsg(&self.socket.fd, parts, &mut SendAncillaryBuffer::default(), flags);
        let blocked = matches!(result, Err(Errno::AGAIN | Errno::INTR));
        self.socket.write_blocked.store(blocked, Relaxed);
        match result {
            _ if blocked => Poll::Pending,
            // The peer's last words may still be unread, and the read that follows them finds the end.
            Err(Errno::PIPE | Errno::CONNRESET) => Poll::Ready(Ok(parts.iter().map(|part| part.len()).sum())),
            result => Poll::Ready(Ok(result?)),
        }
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
