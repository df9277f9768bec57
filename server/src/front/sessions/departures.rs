//! How long a new client waits for sessions that are ending, before it is refused what they hold.
//!
//! A program exits without waiting for its worker, so the next program can arrive while that worker still has its
//! place on a device and its memory. Both count as taken until the worker has really gone, and the new client waits
//! for that. `Session::is_leaving` and `Sessions::wait_while` apply these times.

use std::time::Duration;

use telecl_proto::limits::HEARTBEAT;

/// The longest wait for a worker that is ending. A driver can take seconds to free a GPU, and a client gives its
/// `Open` call ten seconds.
pub const LONGEST_WAIT: Duration = Duration::from_secs(8);

/// The longest wait in a call that lists devices. A client gives that under two seconds, and must not take this
/// server for a slow one.
pub const LONGEST_LISTING_WAIT: Duration = Duration::from_millis(500);

/// How often a wait checks its condition when no session has ended, since heartbeats and time also change it.
pub const RECHECK_INTERVAL: Duration = Duration::from_millis(20);

/// How long after the next program has reached the front the last one's goodbye may still arrive, as through a proxy.
pub(super) const GOODBYE_DELAY: Duration = Duration::from_millis(250);

/// If a client has not been seen for this long, it has said no goodbye, and its session is waiting to be resumed.
pub(super) const ABSENCE: Duration = HEARTBEAT.saturating_mul(4);

/// How long a report that a client's process has exited stays in force. Within this time a heartbeat makes that
/// process's connection close.
pub(super) const EXIT_REPORT_LIFETIME: Duration = Duration::from_secs(3);
