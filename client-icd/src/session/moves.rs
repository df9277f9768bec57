//! Moving the session to another of the program's servers, when its worker asks for that.
//!
//! The client relays the snapshots. Those that go ahead carry most of the contents while the program runs, and the last
//! has only what has changed since. Until the new worker has restored that, any failure leaves the session where it is.

use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{MoveOutcome, TakeSnapshot};

use super::machine::Since;
use super::restorer::{Relay, Restorer};
use super::shell::Shell;
use super::snapshots;
use crate::farm::{Home, Replacement};
use crate::stats;

/// The most snapshots that go ahead. They stop sooner once one is small, or not much smaller than the one before.
const MOST_AHEAD: usize = 4;
const SMALL_BYTES: usize = 4 << 20;

/// Tries the other servers in turn, and tells the worker what has come of it.
pub fn run(shell: &Arc<Shell>, home: &Home) {
    shell.state.lock().attachment.windows.close();
    let mut failures = Vec::new();
    for server in home.replacements() {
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
    shell.state.lock().attachment.windows.reopen();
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
    let restorer = Restorer::open(shell, &server.front, None).map_err(|reason| (reason, true))?;
    let mut is_its_fault = true;
    let copied = restorer.load(shell, |relay| {
        let copied = copy(shell, relay).inspect_err(|_| snapshots::cancel(shell));
        is_its_fault = relay.has_failed;
        copied
    });
    let (restorer, (bytes, at_rest)) = copied.map_err(|reason| (reason, is_its_fault))?;
    let destination = restorer.name().to_owned();
    let (old, stream) = restorer.switch(shell, Since::Pause).map_err(|reason| (reason, false))?;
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
        let bytes = snapshots::take(
            shell,
            TakeSnapshot { is_first: round == 0, is_ahead: true, ..Default::default() },
            relay,
        )?
        .bytes;
        relay.settle()?;
        total += bytes;
        if bytes <= SMALL_BYTES || bytes > std::mem::replace(&mut previous, bytes) / 2 {
            break;
        }
    }
    while !shell.state.lock().attachment.windows.are_all_back() {
        std::thread::yield_now();
    }
    let last = snapshots::take(shell, TakeSnapshot::default(), relay)?;
    relay.settle()?;
    Ok((total + last.bytes, last.at_rest))
}
