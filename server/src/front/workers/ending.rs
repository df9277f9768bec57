//! The end of a worker: reaping its process, finding out why it ended, and removing its session.

use std::path::PathBuf;
use std::process::{Child, ExitStatus};

use telecl_cli::text::printable;
use telecl_proto::v1::{Cause, Fate};
use tokio::task::spawn_blocking;

use super::starts::settle_start;
use crate::admin::{JobLabel, Summary, Totals};
use crate::cache;
use crate::front::devices::Devices;
use crate::front::identity::Identity;
use crate::front::metrics::Metrics;
use crate::front::process::{CLOSED, Worker, reap};
use crate::front::sessions::Sessions;
use crate::sys::child_process;

/// Call this once the worker reports no more. `cache` is its identity's cache folder.
pub async fn conclude(
    worker: &Worker,
    child: Child,
    cache: PathBuf,
    devices: &Devices,
    sessions: &Sessions,
    metrics: &Metrics,
) {
    // This is `None` if the worker has exited by itself. What it has started may still run, and is killed too.
    let ending = worker.ending();
    worker.discard();
    let crash = reap(child).await.ok().filter(|status| !status.success() && ending.is_none());
    if crash.is_some() {
        settle_start(sessions, metrics, worker, false);
    }
    // This wakes any task that still waits for the worker to start.
    worker.set_start_outcome(false);
    let Some(session) = worker.session() else { return };
    let (mut reason, cause, is_failure) = match (ending, crash) {
        (Some(ending), _) => (ending.reason.clone(), ending.cause, ending.is_failure),
        (None, Some(status)) => (describe_crash(status), Cause::Crashed, true),
        (None, None) => (CLOSED.into(), Cause::Final, false),
    };
    // A driver that crashes on a file of its cache would do so in every later run of that program.
    if crash.is_some_and(child_process::may_have_met_a_damaged_file) {
        let cache = cache.clone();
        let _ = spawn_blocking(move || cache::remove_compiled(&cache)).await;
    }
    // A full disk shows as a crash or a failed start: LLVM ends its process when it cannot write a file, and PoCL
    // lists no device or aborts.
    let may_lack_room = is_failure && (ending.is_none() || worker.start_outcome() == Some(false));
    if may_lack_room && spawn_blocking(move || cache::is_full(&cache)).await.unwrap_or(false) {
        reason = format!("{reason}; {}", cache::FULL);
    }
    let summary = sessions.lock().summary(session, devices);
    let seconds = sessions.lock().live.get(&session).map_or(0.0, |it| it.started.elapsed().as_secs_f64());
    sessions.remove(session, Fate { ended: Some(reason.clone()), cause: cause.into() });
    if is_failure {
        metrics.count_failure(&worker.identity);
    }
    summary.inspect(|summary| log_end(summary, &worker.identity, seconds, &reason, is_failure));
}

/// Writes a session's last line, which is also its record for accounting.
fn log_end(summary: &Summary, identity: &Identity, seconds: f64, reason: &str, is_failure: bool) {
    let Summary { id: session, label: JobLabel { host, program, job }, totals, .. } = summary;
    let (device, Totals { bytes_in, bytes_out, .. }) = (printable(summary.devices.join(", ")), *totals);
    let [seconds, device_seconds] = [seconds, totals.device_seconds].map(|time| (time * 1e3).round() / 1e3);
    // The level of a `tracing` event must be a constant.
    macro_rules! log {
        ($level:ident, $($message:tt)+) => {
            tracing::$level!(%session, %identity, host, program, job, device, seconds, device_seconds, bytes_in, bytes_out, $($message)+)
        };
    }
    match reason {
        _ if is_failure => log!(warn, "session failed: {reason}"),
        CLOSED => log!(info, "session ended"),
        _ => log!(info, "session ended: {reason}"),
    }
}

fn describe_crash(status: ExitStatus) -> String {
    let is_memory_fault = child_process::is_memory_fault(status);
    let hint = if is_memory_fault { ", which a kernel that goes out of bounds can cause" } else { "" };
    format!("its worker crashed, with {status}{hint}")
}
