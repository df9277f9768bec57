//! Connecting the command stream, the first time or after a drop. `machine::reconnect` says when to try.

use std::io;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use telecl_proto::link::{Kind, Socket};
use telecl_proto::v1::{Cause, Fate};

use super::machine::reconnect::{Failure, Reconnect};
use crate::guest;
use crate::transport::{Connection, Error, Worker};

/// A connection. Otherwise why the attempt failed, and what the front then said: why the session has ended, if it has.
type Outcome = Result<Connection, (io::Error, Result<Fate, Error>)>;

/// Why there can be no connection to a worker.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Loss {
    pub reason: String,
    /// It is `None` if the server has not answered.
    pub cause: Option<Cause>,
}

impl Loss {
    fn of(cause: Option<Cause>) -> impl Fn(String) -> Self {
        move |reason| Self { reason, cause }
    }
}

/// Attempts to connect the command stream, each on a thread of its own. Dropping this aborts those that are left.
struct Attempts {
    worker: Arc<Worker>,
    report: Arc<mpsc::Sender<Outcome>>,
    sockets: Vec<Weak<Socket>>,
}

impl Attempts {
    /// Without `can_connect`, it only asks the front.
    fn start(&mut self, can_connect: bool) -> io::Result<()> {
        let socket =
            if can_connect { self.worker.socket() } else { Err(io::ErrorKind::ConnectionAborted.into()) };
        self.sockets.retain(|socket| socket.strong_count() > 0);
        self.sockets.extend(socket.iter().map(|socket| Arc::downgrade(socket.socket())));
        let (worker, report) = (self.worker.clone(), Arc::downgrade(&self.report));
        let attempt = move || {
            let connected = socket.and_then(|socket| worker.connect(Kind::Commands, socket));
            let Some(report) = report.upgrade() else { return };
            // Another attempt may have succeeded meanwhile.
            let _ = report.send(connected.map_err(|error| (error, worker.ask_fate())));
        };
        guest::spawn("connect", attempt).map(drop)
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.sockets.iter().filter_map(Weak::upgrade).for_each(|socket| socket.shut_down());
    }
}

/// Connects the command stream, trying until the server must have given the session up, or says why it has.
/// `absent` is how long the server has not been heard from. Without `can_connect`, only the reason is sought.
pub(super) fn connect(
    worker: &Arc<Worker>,
    absent: Duration,
    can_connect: bool,
    is_wanted: impl Fn() -> bool,
) -> Result<Connection, Loss> {
    let (report, outcomes) = mpsc::channel();
    let mut attempts = Attempts { worker: worker.clone(), report: report.into(), sockets: Vec::new() };
    let (mut policy, started) = (Reconnect::new(worker.resume_for, absent), Instant::now());
    while is_wanted() {
        let usual_time = *worker.connecting_time.lock();
        if policy.poll_attempt(started.elapsed(), usual_time) {
            attempts
                .start(can_connect)
                .map_err(|error| format!("cannot start a thread: {error}"))
                .map_err(Loss::of(Some(Cause::Final)))?;
        }
        match outcomes.recv_timeout(policy.timeout(started.elapsed())) {
            Ok(Ok(connection)) => {
                attempts.sockets.retain(|socket| socket.as_ptr() != Arc::as_ptr(connection.link.socket()));
                return Ok(connection);
            }
            Ok(Err((_, Ok(ref fate @ Fate { ended: Some(ref reason), .. })))) => {
                return Err(Loss { reason: reason.clone(), cause: Some(fate.cause()) });
            }
            Ok(Err((error, fate))) => {
                let is_refused = if can_connect {
                    error.kind() == io::ErrorKind::ConnectionRefused
                } else {
                    fate.is_err()
                };
                let is_refused = is_refused && !worker.is_relayed;
                let failure = Failure { error: error.to_string(), is_refused, is_front_up: fate.is_ok() };
                policy.note_failure(failure, started.elapsed()).map_err(Loss::of(None))?;
            }
            Err(_) => {}
        }
        policy.check_deadline(started.elapsed()).map_err(Loss::of(None))?;
    }
    Err(Loss { reason: "it has been closed".into(), cause: Some(Cause::Final) })
}
