//! Moving the session to another of the program's servers, when its worker asks for that.
//!
//! The client relays the snapshots, but their contents go from server to server where they can. Those that go ahead
//! carry most of the contents while the program runs, and the last has only what has changed since. Until the new worker
//! has restored that, any failure leaves the session where it is.

use std::sync::Arc;
use std::time::Instant;

use bytesize::ByteSize;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{MoveOutcome, TakeSnapshot};

use super::machine::Since;
use super::restorer::{Culprit, Relay, Restorer, Setback};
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
        let moved = try_server(shell, &server, true).or_else(|setback| match setback.culprit {
            Culprit::Shortcut => {
                tracing::info!(
                    "the move starts again, through the client and without the cache: {}",
                    setback.reason
                );
                try_server(shell, &server, false)
            }
            _ => Err(setback),
        });
        match moved {
            Ok(()) => {
                home.follow(server);
                return home.announce(&shell.worker());
            }
            Err(Setback { reason, culprit }) => {
                failures.push(reason);
                if culprit == Culprit::Source || !shell.is_attached() {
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

/// The shortcuts are a link between the two servers, and the new one's cache.
fn try_server(shell: &Arc<Shell>, server: &Replacement, takes_shortcuts: bool) -> Result<(), Setback> {
    let restorer = Restorer::open(shell, &server.front, Default::default())?;
    let mut first = TakeSnapshot { is_first: true, is_ahead: true, ..TakeSnapshot::default() };
    let (restorer, (bytes, at_rest)) = restorer.load(shell, |relay| {
        if takes_shortcuts {
            (first.cached, first.peer_link) = (relay.list_cache()?, relay.link_servers());
        }
        copy(shell, relay, first.clone()).inspect_err(|_| snapshots::cancel(shell))
    })?;
    let (destination, is_direct) = (restorer.name().to_owned(), first.peer_link.is_some());
    let (old, stream) = restorer
        .switch(shell, Since::Pause)
        .map_err(|reason| Setback { reason, culprit: Culprit::Source })?;
    let (pause, way) = (at_rest.elapsed(), if is_direct { "directly " } else { "" });
    stats::note_handover(
        bytes,
        format!(
            "moved {way}from {} to {destination}, with {} and a pause of {pause:.1?}",
            old.name,
            ByteSize(bytes as u64)
        ),
    );
    let outcome = MoveOutcome {
        failure: None,
        destination,
        bytes: bytes as u64,
        pause_micros: pause.as_micros() as u64,
        is_direct,
    };
    stream.into_iter().for_each(|stream| stream.end_with(Body::MoveOutcome(outcome.clone())));
    Ok(())
}

/// Brings the new worker to the session's state. Returns the bytes that this took, and when the pause began.
fn copy(shell: &Shell, relay: &mut Relay, first: TakeSnapshot) -> Result<(usize, Instant), String> {
    let (mut total, mut previous) = (0, usize::MAX);
    let last = TakeSnapshot { peer_link: first.peer_link, ..TakeSnapshot::default() };
    let later = std::iter::repeat(TakeSnapshot { is_ahead: true, ..last.clone() });
    for kind in [first].into_iter().chain(later).take(MOST_AHEAD) {
        let bytes = snapshots::take(shell, kind, relay)?.bytes;
        relay.settle()?;
        total += bytes;
        if bytes <= SMALL_BYTES || bytes > std::mem::replace(&mut previous, bytes) / 2 {
            break;
        }
    }
    while !shell.state.lock().attachment.windows.are_all_back() {
        std::thread::yield_now();
    }
    let last = snapshots::take(shell, last, relay)?;
    relay.settle()?;
    Ok((total + last.bytes, last.at_rest))
}
