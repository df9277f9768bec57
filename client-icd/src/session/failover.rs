//! Taking checkpoints, and going on from the last one when the session's worker is lost.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use telecl_proto::v1::{Cause, TakeSnapshot};

use super::checkpoint::Checkpoint;
use super::connect::Loss;
use super::machine::{Machine, Since};
use super::pending::Pending;
use super::restorer::Restorer;
use super::search::{self, Situation};
use super::shell::Shell;
use super::snapshots;
use crate::farm::Home;
use crate::{guest, stats};

/// If the program has sent more than this since the last checkpoint, a snapshot goes ahead of the next.
const AHEAD_BYTES: usize = 8 << 20;

/// How many workers may be lost before a checkpoint shows that the running commands have got through. One of those may be
/// the cause, and must not go round the farm. A server that stops is less likely to be its doing than a worker that crashes.
const MOST_CRASHES: u32 = 1;
const MOST_LOSSES: u32 = 3;

/// A try that fails has held the program up for nothing, so the next comes only after this many times as long.
const REST_PER_FAILURE: u32 = 20;

pub struct Failover {
    interval: Duration,
    checkpoint: Checkpoint,
    next_try: Instant,
    /// Whether the worker knows what the checkpoint holds, so that the next snapshot can leave that out.
    is_in_step: bool,
    crashes: u32,
    losses: u32,
    /// Why the last try has failed, if it has.
    failure: Option<String>,
}

impl Failover {
    pub fn new(interval: Duration) -> Self {
        let (checkpoint, next_try) = (Checkpoint::empty(), Instant::now() + interval);
        Self { interval, checkpoint, next_try, is_in_step: false, crashes: 0, losses: 0, failure: None }
    }

    /// Notes that the worker has been replaced, or has taken a snapshot for another purpose.
    pub fn forget_worker(&mut self) {
        self.is_in_step = false;
    }

    pub fn is_due(&self, machine: &Machine<Pending>) -> bool {
        machine.log().filter(|_| !machine.is_replaying()).is_some_and(|log| {
            let is_urgent = (log.is_full() || self.losses > 0) && self.failure.is_none();
            is_urgent || (log.bytes() > 0 && Instant::now() >= self.next_try)
        })
    }

    /// If that fails, the last checkpoint and its log stay.
    pub fn take_checkpoint(&mut self, shell: &Shell) {
        let (started, taken) = (Instant::now(), self.try_checkpoint(shell));
        // After a loss, only a checkpoint shows that the commands of that time have got through.
        let rest = if taken.is_ok() || self.losses > 0 {
            self.interval
        } else {
            self.interval.max(REST_PER_FAILURE * started.elapsed())
        };
        (self.next_try, self.is_in_step) = (Instant::now() + rest, taken.is_ok());
        match &taken {
            Ok(()) => (self.crashes, self.losses) = (0, 0),
            Err(reason) if shell.is_attached() && self.failure.as_ref() != Some(reason) => guest::warn(
                format_args!("{}: no checkpoint can be taken of the session: {reason}", shell.name()),
            ),
            Err(_) => {}
        }
        self.checkpoint.discard();
        self.failure = taken.err();
    }

    fn try_checkpoint(&mut self, shell: &Shell) -> Result<(), String> {
        let is_first = !self.is_in_step || self.checkpoint.is_cluttered();
        let mut kind = TakeSnapshot {
            is_first,
            is_checkpoint: true,
            runs_backlog: self.losses > 0,
            ..Default::default()
        };
        let mut bytes = 0;
        if is_first || shell.state.lock().machine.log().is_some_and(|log| log.bytes() > AHEAD_BYTES) {
            bytes = snapshots::take(
                shell,
                TakeSnapshot { is_ahead: true, ..kind.clone() },
                &mut self.checkpoint,
            )?
            .bytes;
            kind.is_first = false;
        }
        let last = snapshots::take(shell, kind, &mut self.checkpoint)?;
        shell.update(Machine::start_log);
        shell.handle_actions();
        snapshots::resume(shell);
        let (bytes, pause) = (bytes + last.bytes, last.at_rest.elapsed());
        self.checkpoint.commit(is_first);
        tracing::debug!("took a checkpoint of {}, with a pause of {pause:.1?}", ByteSize(bytes as u64));
        stats::add_to(stats::CHECKPOINTS, |cost| {
            (cost.calls, cost.received) = (cost.calls + 1, cost.received + bytes)
        });
        Ok(())
    }

    /// Has the session go on from its checkpoint, on any server. The error says why it cannot.
    pub fn recover(&mut self, shell: &Arc<Shell>, home: &Home, loss: &Loss) -> Result<(), String> {
        (self.crashes, self.losses) =
            (self.crashes + u32::from(loss.cause == Some(Cause::Crashed)), self.losses + 1);
        if self.crashes > MOST_CRASHES || self.losses > MOST_LOSSES {
            return Err("no checkpoint has been taken since an earlier worker was lost, so the same commands may be the cause".into());
        }
        shell.state.lock().machine.check_log()?;
        let started = Instant::now();
        let restore = |front: &_| {
            let loaded = Restorer::open(shell, front, Default::default())?
                .load(shell, |sink| self.checkpoint.restore(sink));
            Ok(loaded?)
        };
        let (restorer, bytes) = search::find(shell, home, Situation::Lost(&loss.reason), restore)?;
        let (from, to) = (shell.name(), restorer.name().to_owned());
        restorer.switch(shell, Since::Checkpoint)?;
        home.announce(&shell.worker());
        (self.is_in_step, self.failure) = (false, None);
        let (size, pause) = (ByteSize(bytes as u64), started.elapsed());
        stats::note_handover(
            bytes,
            format!("failed over from {from} to {to}, with {size} and a pause of {pause:.1?}: {loss}"),
        );
        Ok(())
    }
}
