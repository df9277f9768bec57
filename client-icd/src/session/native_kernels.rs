//! Counting the native kernels that have not run. Sessions see each as a user event, which nothing paces and which the
//! program's last release does not wait for.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::guard::poll_until;
use crate::guest;

/// A program waits for the older ones each time that it is so many further ahead. Each gives the driver two markers,
/// and PoCL takes minutes over thousands of those in an out-of-order queue.
const STRIDE: usize = 64;

/// It stops waiting if none becomes due, or none ends, for so long. They may be waiting for the program.
const UNTIL_DUE: Duration = Duration::from_millis(50);
const UNTIL_END: Duration = Duration::from_secs(1);

static ENQUEUED: AtomicUsize = AtomicUsize::new(0);
static DUE: AtomicUsize = AtomicUsize::new(0);

/// Counts one native kernel until it is dropped.
pub struct NativeKernel {
    is_due: OnceLock<()>,
}

impl NativeKernel {
    /// Counts one more, and holds the program back if it is far ahead.
    pub fn admit() -> Self {
        let ahead = ENQUEUED.fetch_add(1, SeqCst) + 1;
        if ahead.is_multiple_of(STRIDE) && !guest::CALLBACKS.is_this_thread() {
            Self::await_older(ahead);
        }
        Self { is_due: OnceLock::new() }
    }

    /// Waits until half a stride is left, or until they stop making progress.
    fn await_older(mut ahead: usize) {
        let left = || ENQUEUED.load(SeqCst);
        while ahead > STRIDE / 2 {
            poll_until(UNTIL_DUE, || left() < ahead || Self::is_any_due());
            poll_until(UNTIL_END, || left() < ahead || !Self::is_any_due());
            let now = left();
            if now >= ahead {
                return;
            }
            ahead = now;
        }
    }

    /// Notes that it waits for nothing but the callbacks' thread.
    pub fn note_due(&self) {
        self.is_due.get_or_init(|| _ = DUE.fetch_add(1, SeqCst));
    }

    pub(super) fn is_any_due() -> bool {
        DUE.load(SeqCst) > 0
    }
}

impl Drop for NativeKernel {
    fn drop(&mut self) {
        ENQUEUED.fetch_sub(1, SeqCst);
        DUE.fetch_sub(self.is_due.get().map_or(0, |()| 1), SeqCst);
    }
}
