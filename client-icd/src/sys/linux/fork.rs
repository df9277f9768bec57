//! What becomes of the library in a forked child.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Once};

use telecl_proto::link::Socket;

use crate::sys::sessions::has_sessions;

/// What a program is told of a call that is refused because of `is_forked`.
pub const REFUSAL: &str =
    "OpenCL does not work in a child that was forked while a context existed: fork earlier, or exec";

static FORKED: AtomicBool = AtomicBool::new(false);
/// The descriptors that a child closes, with -1 in the unused places. It needs no lock, so a fork handler can read it.
static SOCKETS: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; 1024];

/// Whether this process was forked from one that had a session. Such a child has none of the library's threads,
/// and any of the library's locks may be held for ever in it.
pub fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

/// The first call installs the handler that runs in a forked child.
pub fn watch() {
    extern "C" fn in_child() {
        FORKED.store(has_sessions(), SeqCst);
        for fd in SOCKETS.iter().map(|entry| entry.swap(-1, SeqCst)).filter(|&fd| fd >= 0) {
            // SAFETY: the socket's owner is a session, whose code never runs again in this process.
            unsafe { libc::close(fd) };
        }
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// A socket that a forked child closes at once, so that the child cannot keep the session open after its parent exits.
pub struct ParentOnly {
    entry: Option<&'static AtomicI32>,
    socket: Arc<Socket>,
}

impl ParentOnly {
    pub fn new(socket: Arc<Socket>) -> Self {
        let fd = socket.as_fd().as_raw_fd();
        Self {
            entry: SOCKETS.iter().find(|entry| entry.compare_exchange(-1, fd, SeqCst, SeqCst).is_ok()),
            socket,
        }
    }

    pub fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(entry) = self.entry {
            entry.store(-1, SeqCst);
        }
    }
}
