//! Recording whether workers start, so that clients are sent elsewhere while they do not.

use std::time::Instant;

use crate::front::identity::Identity;
use crate::front::metrics::Metrics;
use crate::front::process::Worker;
use crate::front::sessions::Sessions;

/// Records one attempt to start a worker for an identity.
pub fn record_start(sessions: &Sessions, metrics: &Metrics, identity: &Identity, has_worked: bool) {
    sessions.lock().board.note_start(identity, has_worked, Instant::now());
    if !has_worked {
        metrics.count_refusal("worker");
        tracing::warn!(%identity, "a worker has failed to start, or has not found every device: run `telecld doctor`");
    }
}

/// Sets and records the outcome of a worker's start, unless the worker has one already.
pub fn settle_start(sessions: &Sessions, metrics: &Metrics, worker: &Worker, has_worked: bool) {
    if worker.set_start_outcome(has_worked) {
        record_start(sessions, metrics, &worker.identity, has_worked);
    }
}
