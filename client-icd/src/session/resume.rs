//! Carrying on after a connection has dropped or stalled. Both sides keep what they have sent until it is
//! acknowledged, so this is only connecting again and sending that once more.

use std::io;
use std::sync::{Arc, Weak, mpsc};
use std::time::{Duration, Instant};

use telecl_proto::limits::{RESUME_GRACE, STALL};
use telecl_proto::link::{Kind, Socket};

use super::Session;
use crate::guest;
use crate::transport::{Connection, Error, Worker};

/// A port that refuses for this long has no server behind it, unless it is a proxy's.
const REFUSED: Duration = Duration::from_secs(1);

/// The pause between attempts grows to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long to wait before the next attempt, once attempts have been failing for `failing`.
pub(super) fn pause(failing: Duration) -> Duration {
    (failing / 4).clamp(Duration::from_millis(2), LONGEST_PAUSE)
}

/// Why an attempt failed, and what the front then said of the session.
struct Failure {
    error: io::Error,
    fate: Result<Option<String>, Error>,
}

/// Attempts to connect the command stream, each on a thread of its own. Dropping this aborts those that are left.
struct Attempts {
    worker: Arc<Worker>,
    report: Arc<mpsc::Sender<Result<Connection, Failure>>>,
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
            let _ = report.send(connected.map_err(|error| Failure { error, fate: worker.ask_fate() }));
        };
        guest::spawn("connect", attempt).map(drop)
    }

    /// How long an attempt may hang before another starts beside it. The worker keeps only the latest connection,
    /// so two must seldom both succeed.
    fn spacing(&self) -> Duration {
        let usual = *self.worker.connecting_time.lock();
        usual.map_or(Duration::MAX, |usual| LONGEST_PAUSE.max(2 * usual))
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
) -> Result<Connection, String> {
    let (report, outcomes) = mpsc::channel();
    let mut attempts = Attempts { worker: worker.clone(), report: report.into(), sockets: Vec::new() };
    let (started, mut refused_since, mut latest) = (Instant::now(), None, None);
    let (mut running, mut next) = (0, Duration::ZERO);
    while is_wanted() {
        if started.elapsed() >= next {
            attempts.start(can_connect).map_err(|error| format!("cannot start a thread: {error}"))?;
            (running, next) = (running + 1, started.elapsed().saturating_add(attempts.spacing()));
        }
        match outcomes.recv_timeout(next.saturating_sub(started.elapsed()).min(LONGEST_PAUSE / 10)) {
            Ok(Ok(connection)) => {
                attempts.sockets.retain(|socket| socket.as_ptr() != Arc::as_ptr(connection.link.socket()));
                return Ok(connection);
            }
            Ok(Err(Failure { fate: Ok(Some(reason)), .. })) => return Err(reason),
            Ok(Err(failure)) => {
                let is_refused = match can_connect {
                    true => failure.error.kind() == io::ErrorKind::ConnectionRefused,
                    false => failure.fate.is_err(),
                };
                refused_since =
                    refused_since.or(Some(Instant::now())).filter(|_| is_refused && !worker.is_relayed);
                if refused_since.is_some_and(|since| since.elapsed() > REFUSED) {
                    return Err("the server has stopped".into());
                }
                (running, latest) = (running - 1, Some(failure));
                if running == 0 {
                    next = started.elapsed() + pause(started.elapsed());
                }
            }
            Err(_) => {}
        }
        let is_late =
            absent + started.elapsed() > worker.resume_for + RESUME_GRACE && started.elapsed() > REFUSED;
        if let Some(Failure { error, fate }) = latest.as_ref().filter(|_| is_late) {
            let cause =
                if fate.is_ok() { "its worker has been silent" } else { "the server has been out of reach" };
            return Err(format!("{cause} for {:?} ({error})", worker.resume_for));
        }
    }
    Err("it has been closed".into())
}

impl Session {
    /// The command stream, unless it is being made anew.
    pub(super) fn connection(&self) -> Option<Arc<Connection>> {
        self.connection.lock().clone()
    }

    /// Gives up a connection, and leaves it to the pump to make another.
    pub(super) fn disconnect(&self, broken: &Arc<Connection>) {
        broken.link.socket().shut_down();
        if self.connection.lock().take_if(|current| Arc::ptr_eq(current, broken)).is_some() {
            self.pump.forget(broken.link.socket());
            self.pump.waker.wake();
        }
    }

    /// How long a silence means that a connection has stalled.
    pub(super) fn stall(&self) -> Duration {
        (self.worker.resume_for / 3).clamp(Duration::from_millis(1500), STALL)
    }

    pub(super) fn resume(&self) -> Result<(), String> {
        let absent = self.silence();
        let connection = Arc::new(connect(&self.worker, absent, !self.is_local(), || !self.is_lost())?);
        tracing::info!("resumed the session with {}", self.name);
        crate::stats::add_to(crate::stats::CONNECTING, |cost| cost.calls += 1);
        self.pump.watch(connection.link.socket()).map_err(|error| error.to_string())?;
        self.note_connected();
        // Under the lock, so that no new batch gets ahead of these.
        let mut outbox = self.outbox.lock();
        outbox.sequencer.connect(|frame| connection.send(frame));
        *self.connection.lock() = Some(connection.clone());
        // The session may have ended meanwhile, and then missed this connection.
        if self.is_lost() {
            self.disconnect(&connection);
        }
        self.have_watched(&mut outbox);
        drop(outbox);
        self.wake();
        Ok(())
    }
}
