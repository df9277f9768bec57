//! The connection that carries notices to the client, and the sending of kernels' last output when the worker is about
//! to end abruptly.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use telecl_proto::link::Link;

use crate::sys::stdout_capture::Capture;
use crate::sys::tcp_state::undelivered_bytes;
use crate::worker::engine::{NoticeStream, Transport, TransportState};
use crate::worker::refusals;

/// The longest that the worker's end is put off for its last output.
pub const LAST_OUTPUT_TIME: Duration = Duration::from_secs(3);

/// The executor's stream, which the thread that ends the process takes over. One sequencer thus numbers all batches,
/// so no output is sent twice.
pub static STREAM: OnceLock<Arc<Mutex<NoticeStream<LinkTransport>>>> = OnceLock::new();

pub struct LinkTransport {
    /// This is `None` while the client is absent. The device's work goes on meanwhile.
    pub link: Option<Arc<Link>>,
    pub printed: Capture,
    /// While the session is being parked, all notices are kept for its file, whether or not the client takes them.
    pub is_parking: bool,
}

impl Transport for LinkTransport {
    fn take_refusals(&mut self) -> Vec<String> {
        refusals::take_unsent()
    }

    fn explain_limit(limit: usize, what: &'static str) {
        refusals::explain_limit(limit, what);
    }

    fn send(&mut self, frame: Bytes) {
        // A failure shows when the link is next read.
        let _ = self.link.as_ref().map(|link| link.send(frame));
    }

    fn state(&self) -> TransportState {
        match &self.link {
            _ if self.is_parking => TransportState::Open,
            None => TransportState::Disconnected,
            Some(link) if link.is_write_blocked() => TransportState::Blocked,
            Some(_) => TransportState::Open,
        }
    }

    fn take_output(&mut self) -> Option<Vec<u8>> {
        self.printed.take()
    }
}

/// Sends all that has been printed, and waits until the client's machine has it, because a socket that is closed with
/// unread input drops its output. The process must end next, since the executor may be stopped for good.
pub fn send_last_output() {
    let deadline = Instant::now() + LAST_OUTPUT_TIME;
    // A panic may have left this very thread holding the lock.
    let Some(stream) = STREAM.get().and_then(|stream| stream.try_lock_for(LAST_OUTPUT_TIME / 3)) else {
        return;
    };
    let LinkTransport { link, printed, .. } = &stream.transport;
    let Some(link) = link.clone().filter(|_| printed.has_had_any()) else { return };
    // The commands that are read below are lost to the executor, so it must never get the lock again.
    let stream = MutexGuard::leak(stream);
    while Instant::now() < deadline {
        if !link.is_write_blocked() {
            if stream.send_output() {
                continue;
            }
            if link.is_shared() || undelivered_bytes(link.socket()) == 0 {
                return;
            }
        }
        link.wait(true, None, Some(Duration::from_millis(2)));
        if link.receive(&mut Vec::new()).is_err() {
            return;
        }
    }
}
