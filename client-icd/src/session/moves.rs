//! Moving the session to another of the program's servers, when its worker asks for that.
//!
//! The client relays the snapshots. Those that go ahead carry most of the contents while the program runs, and the last
//! has only what has changed since. Until the new worker has restored that, any failure leaves the session where it is.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{MoveOutcome, SnapshotPart};

use super::attachment::Attachment;
use super::lanes;
use super::restorer::{Restorer, Stream};
use super::shell::Shell;
use super::snapshots::{self, Kind, Sink};
use crate::farm::{Home, Replacement};
use crate::stats;

/// The most snapshots that go ahead. They stop sooner once one is small, or not much smaller than the one before.
const MOST_AHEAD: usize = 4;
const SMALL_BYTES: usize = 4 << 20;

/// Gives each part to the new worker.
struct Relay<'a> {
    shell: &'a Shell,
    restorer: Restorer,
    /// Whether the new worker is what has failed, so that another may do better.
    has_failed: bool,
}

impl Relay<'_> {
    fn with<T>(
        &mut self,
        call: impl FnOnce(&mut Restorer, &dyn Fn() -> bool) -> Result<T, String>,
    ) -> Result<T, String> {
        call(&mut self.restorer, &|| self.shell.is_open()).inspect_err(|_| self.has_failed = true)
    }
}

impl Sink for Relay<'_> {
    fn take(&mut self, part: SnapshotPart, age: Duration) -> Result<(), String> {
        self.with(|restorer, is_wanted| restorer.send(part, age, is_wanted))
    }

    fn tick(&mut self) -> Result<(), String> {
        self.with(|restorer, _| restorer.poll())
    }
}

/// Tries the other servers in turn, and tells the worker what has come of it.
pub fn run(shell: &Arc<Shell>, home: Option<&Home>) {
    shell.state.lock().attachment.windows.is_closed = true;
    let mut failures = Vec::new();
    for (home, server) in
        home.into_iter().flat_map(|home| home.replacements().into_iter().map(move |it| (home, it)))
    {
        match try_server(shell, &server) {
            Ok(()) => return home.follow(server),
            Err((reason, may_try_another)) => {
                failures.push(reason);
                if !may_try_another || !shell.is_attached() {
                    break;
                }
            }
        }
    }
    if failures.is_empty() {
        failures.push("its client has no other server that takes sessions and has like devices".into());
    }
    shell.state.lock().attachment.windows.is_closed = false;
    refuse(shell, failures.join("; "));
}

/// Tells the worker why the session stays.
pub fn refuse(shell: &Shell, reason: String) {
    tracing::info!("the session with {} has not moved: {reason}", shell.name());
    shell.state.lock().is_move_due = false;
    let outcome = MoveOutcome { failure: Some(reason), ..MoveOutcome::default() };
    shell.update(|machine| machine.post_own(Body::MoveOutcome(outcome)));
}

/// A failure comes with whether it is that server's.
fn try_server(shell: &Arc<Shell>, server: &Replacement) -> Result<(), (String, bool)> {
    let worker = server.front.open().map_err(|error| (error.to_string(), true))?;
    let restorer =
        Restorer::connect(server.front.to_string(), worker, || shell.is_open()).map_err(|it| (it, true))?;
    let mut relay = Relay { shell, restorer, has_failed: false };
    let (bytes, at_rest) = match copy(shell, &mut relay) {
        Ok(copied) => copied,
        Err(reason) => {
            snapshots::cancel(shell);
            relay.restorer.give_up();
            return Err((reason, relay.has_failed));
        }
    };
    let destination = relay.restorer.name().to_owned();
    let (old, stream) = switch(shell, relay.restorer).map_err(|reason| (reason, false))?;
    let pause = at_rest.elapsed();
    stats::note_handover(
        bytes,
        format!(
            "moved from {} to {destination}, with {} and a pause of {pause:.1?}",
            old.name,
            ByteSize(bytes as u64)
        ),
    );
    let outcome = MoveOutcome {
        failure: None,
        destination,
        bytes: bytes as u64,
        pause_micros: pause.as_micros() as u64,
    };
    stream.into_iter().for_each(|stream| stream.end_with(Body::MoveOutcome(outcome.clone())));
    Ok(())
}

/// Brings the new worker to the session's state. Returns the bytes that this took, and when the pause began.
fn copy(shell: &Shell, relay: &mut Relay) -> Result<(usize, Instant), String> {
    let (mut total, mut previous) = (0, usize::MAX);
    for round in 0..MOST_AHEAD {
        let bytes = snapshots::take(shell, Kind { is_first: round == 0, is_ahead: true }, relay)?.bytes;
        relay.with(|restorer, is_wanted| restorer.settle(is_wanted))?;
        total += bytes;
        if bytes <= SMALL_BYTES || bytes > std::mem::replace(&mut previous, bytes) / 2 {
            break;
        }
    }
    while !shell.state.lock().attachment.windows.are_all_back() {
        std::thread::yield_now();
    }
    let last = snapshots::take(shell, Kind { is_first: false, is_ahead: false }, relay)?;
    relay.with(|restorer, is_wanted| restorer.settle(is_wanted))?;
    Ok((total + last.bytes, last.at_rest))
}

/// Lets the program go on with the new worker. Returns the old attachment, and the stream to its worker if that is open.
pub fn switch(shell: &Arc<Shell>, restorer: Restorer) -> Result<(Attachment, Option<Stream>), String> {
    let (attachment, successor) = restorer.finish();
    shell.state.lock().is_move_due = false;
    let attached = shell.attach(attachment, successor).map_err(|error| error.to_string());
    let (mut old, sequencer) = attached.inspect_err(|reason| shell.lose(reason))?;
    if old.unstarted_lanes == 0 {
        lanes::start(shell);
    }
    snapshots::resume(shell);
    let stream = old.connection.take().map(|connection| Stream::new(connection, sequencer));
    Ok((old, stream))
}
