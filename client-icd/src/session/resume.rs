//! Carrying on after a connection has dropped or stalled. Both sides keep what they have sent until it is
//! acknowledged, so this is only connecting again and sending that once more.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use telecl_proto::limits::STALL;
use telecl_proto::link::Kind;

use super::Session;
use crate::transport::{Connection, Worker};

/// A port that refuses for this long has no server behind it, unless it is a proxy's.
const REFUSED: Duration = Duration::from_secs(1);

/// The pause between attempts grows to this.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// How long to wait before the next attempt, once attempts have been failing for `failing`.
pub(super) fn pause(failing: Duration) {
    std::thread::sleep((failing / 4).clamp(Duration::from_millis(2), LONGEST_PAUSE));
}

/// Connects the command stream, trying until the server must have given the session up, or says why it has.
/// `absent` is how long the server has not been heard from. Without `can_connect`, only the reason is sought.
pub(super) fn connect(worker: &Worker, absent: Duration, can_connect: bool) -> Result<Connection, String> {
    let (started, mut refused_since) = (Instant::now(), None);
    loop {
        let attempt = if can_connect {
            worker.connect(Kind::Commands)
        } else {
            Err(io::ErrorKind::ConnectionAborted.into())
        };
        let error = match attempt {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let fate = worker.ask_fate();
        if let Ok(Some(reason)) = fate {
            return Err(reason);
        }
        let is_refused =
            if can_connect { error.kind() == io::ErrorKind::ConnectionRefused } else { fate.is_err() };
        refused_since = refused_since.or(Some(Instant::now())).filter(|_| is_refused && !worker.is_relayed);
        if refused_since.is_some_and(|since| since.elapsed() > REFUSED) {
            return Err("the server has stopped".into());
        }
        if absent + started.elapsed() > worker.resume_for && started.elapsed() > REFUSED {
            let cause =
                if fate.is_ok() { "its worker has been silent" } else { "the server has been out of reach" };
            return Err(format!("{cause} for {:?} ({error})", worker.resume_for));
        }
        pause(started.elapsed());
    }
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
            self.pump.bell.ring();
        }
    }

    /// How long a silence means that a connection has stalled.
    pub(super) fn stall(&self) -> Duration {
        (self.worker.resume_for / 3).clamp(Duration::from_millis(1500), STALL)
    }

    pub(super) fn resume(&self) -> Result<(), String> {
        let absent = self.silence();
        let connection = Arc::new(connect(&self.worker, absent, !self.is_local())?);
        tracing::info!("resumed the session with {}", self.name);
        crate::stats::add_to(crate::stats::CONNECTING, |cost| cost.calls += 1);
        self.pump.watch(connection.link.socket()).map_err(|error| error.to_string())?;
        self.note_heard();
        // Under the lock, so that no new batch gets ahead of these.
        let mut outbox = self.outbox.lock();
        if outbox.sequencer.kept().try_for_each(|batch| connection.link.send(batch)).is_err() {
            connection.link.socket().shut_down();
        }
        *self.connection.lock() = Some(connection);
        self.have_watched(&mut outbox);
        drop(outbox);
        self.wake();
        Ok(())
    }
}
