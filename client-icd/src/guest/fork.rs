//! What becomes of the library in a forked child.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, Once};

use telecl_proto::link::Socket;

static FORKED: AtomicBool = AtomicBool::new(false);
static SOCKETS: [AtomicI32; 1024] = [const { AtomicI32::new(-1) }; 1024];

/// Whether this is a child of a process that had a session. It has none of the library's threads,
/// and its locks may be held for ever.
pub fn is_forked() -> bool {
    FORKED.load(SeqCst)
}

static SESSIONS: AtomicI32 = AtomicI32::new(0);

pub fn has_sessions() -> bool {
    SESSIONS.load(SeqCst) > 0
}

pub(super) fn count_session(change: i32) {
    extern "C" fn in_child() {
        FORKED.store(has_sessions(), SeqCst);
        for fd in SOCKETS.iter().map(|slot| slot.swap(-1, SeqCst)).filter(|&fd| fd >= 0) {
            // SAFETY: the socket's owner never runs again in this process.
            unsafe { libc::close(fd) };
        }
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler is async-signal-safe, and the library is never unloaded.
    WATCH.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
    SESSIONS.fetch_add(change, SeqCst);
}

/// While it lives, a forked child closes this socket, so that the session ends when the parent does.
pub struct ParentOnly {
    slot: Option<&'static AtomicI32>,
    socket: Arc<Socket>,
}

impl ParentOnly {
    pub fn new(socket: Arc<Socket>) -> Self {
        let fd = socket.as_fd().as_raw_fd();
        Self {
            slot: SOCKETS.iter().find(|slot| slot.compare_exchange(-1, fd, SeqCst, SeqCst).is_ok()),
            socket,
        }
    }

    pub fn socket(&self) -> &Arc<Socket> {
        &self.socket
    }
}

impl Drop for ParentOnly {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            slot.store(-1, SeqCst);
        }
    }
}
