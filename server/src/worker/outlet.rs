//! The way to the client, which another thread takes over to send what kernels have printed when the worker is
//! about to end abruptly. One sequencer numbers all batches, so no text is sent twice.

use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use telecl_proto::link::Link;
use telecl_proto::v1::notice::Body;

use super::notices::Notices;
use super::printf::Capture;
use crate::driver::process::undelivered_bytes;

/// The longest that the worker's end is put off for its last output.
pub const LAST_OUTPUT_TIME: Duration = Duration::from_secs(3);

static OUTLET: OnceLock<Mutex<Outlet>> = OnceLock::new();

pub struct Outlet {
    pub notices: Notices,
    pub printed: Capture,
    /// `None` while the client is absent.
    pub link: Option<Arc<Link>>,
}

impl Outlet {
    /// Makes the process's one outlet. Its lock must not be held while waiting for the device.
    pub fn open(printed: Capture) -> &'static Mutex<Self> {
        OUTLET.get_or_init(|| Self { notices: Notices::default(), printed, link: None }.into())
    }

    pub fn flush(&mut self) {
        self.notices.flush(self.link.as_deref());
    }

    /// Sends the next part of what has been printed. Returns whether there was any.
    pub fn send_output(&mut self) -> bool {
        let Some(text) = self.printed.take() else { return false };
        self.notices.push(Body::Output(text.into()));
        self.flush();
        true
    }
}

/// Sends all that has been printed, and waits until the client's machine has it: a socket that is closed with
/// unread input drops its output. The process must end next, since the executor may be stopped for good.
pub fn send_last_output() {
    let deadline = Instant::now() + LAST_OUTPUT_TIME;
    // A panic may have left this very thread holding the lock.
    let Some(outlet) = OUTLET.get().and_then(|outlet| outlet.try_lock_for(LAST_OUTPUT_TIME / 3)) else {
        return;
    };
    let Some(link) = outlet.link.clone().filter(|_| outlet.printed.has_had_any()) else { return };
    // The commands that are read below are lost to the executor, so it must not go on.
    let outlet = MutexGuard::leak(outlet);
    while Instant::now() < deadline {
        if !link.is_write_blocked() {
            if outlet.send_output() {
                continue;
            }
            if link.is_shared() || undelivered_bytes(link.socket().as_fd()) == 0 {
                return;
            }
        }
        link.wait(true, None, Some(Duration::from_millis(2)));
        if link.receive(&mut Vec::new()).is_err() {
            return;
        }
    }
}
