//! The number of sessions. It needs no lock, so a fork handler can read it.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

static SESSIONS: AtomicI32 = AtomicI32::new(0);

pub fn has_sessions() -> bool {
    SESSIONS.load(SeqCst) > 0
}

pub fn count_session(change: i32) {
    SESSIONS.fetch_add(change, SeqCst);
}
