//! Holding back the program's commands while a snapshot is taken, and then giving them to the same worker or another.
//!
//! The program's calls go on meanwhile. Only those that wait for the server notice the pause.

use std::time::Instant;

use rustc_hash::FxHashSet;
use telecl_proto::link::StallDetector;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Command, Id};

use super::successor::{Since, Successor};
use super::{Fatal, Machine, Medium, RequestId, patience};

/// This bit is set in the number of each call of the library's own, which the log leaves out.
const OWN_CALL: u64 = 1 << 62;

pub(super) fn is_own(call: u64) -> bool {
    call & OWN_CALL != 0
}

fn event_of(command: &Command) -> Option<Id> {
    if let Some(Body::Enqueue(command)) = &command.body { command.event } else { None }
}

/// Whether it answers or asks something that the next worker knows nothing of.
fn is_for_one_worker(command: &Command) -> bool {
    is_own(command.call) || matches!(command.body, Some(Body::Fetch(_) | Body::MoveOutcome(_)))
}

impl<T> Machine<T> {
    /// Holds back the program's further commands, until `resume`.
    pub fn pause(&mut self) {
        self.paused.get_or_insert_default();
    }

    /// A replay keeps the pause, and ends it itself.
    pub fn resume(&mut self) {
        if self.is_replaying() {
            return;
        }
        for command in self.paused.take().into_iter().flat_map(|paused| paused.commands) {
            self.start_upload(event_of(&command));
            self.send(&command);
        }
        self.flush();
    }

    /// Sends a command of the library's own at once, even during a pause.
    pub fn post_own(&mut self, body: Body) {
        self.send_own(0, body);
    }

    /// As `post_own`. Its reply is to be collected with `take_reply`, or given up with `abandon_reply`.
    pub fn request_own(&mut self, body: Body) -> RequestId {
        self.requests_made += 1;
        let call = self.requests_made | OWN_CALL;
        self.replies.insert(call, None);
        self.send_own(call, body);
        RequestId(call)
    }

    fn send_own(&mut self, call: u64, body: Body) {
        if self.is_open() {
            self.outbox.push(&Command { call, body: Some(body) });
            self.flush();
        }
    }

    pub fn abandon_reply(&mut self, RequestId(call): RequestId) {
        if let Some(None) = self.replies.remove(&call) {
            self.abandoned.insert(call);
        }
    }

    /// Whether the program is waiting for its worker, or soon may be.
    pub fn needs_worker(&self) -> bool {
        self.paused.as_ref().is_some_and(|paused| paused.has_work || !paused.has_room())
            || !self.outbox.is_acknowledged()
            || self.commands.has_any_ungated()
            || self.replies.values().any(Option::is_none)
    }

    /// Notes the last batch that a parked session's snapshot includes.
    pub fn note_acknowledged(&mut self, batch: u64) -> Result<(), Fatal> {
        Ok(self.outbox.note_acknowledged(batch)?)
    }

    /// Whether all that the worker has said has taken effect, which for a read is when its chunks have been stored.
    pub fn is_settled(&self) -> bool {
        self.immediate.is_empty() && self.withheld.is_empty() && self.progress.is_empty()
    }

    /// The unfinished transfers whose commands a worker has been sent, in their order.
    pub(super) fn sent_transfers(&self) -> Vec<Id> {
        let unsent: FxHashSet<_> =
            self.paused.iter().flat_map(|it| &it.commands).filter_map(event_of).collect();
        self.commands
            .transfers()
            .into_iter()
            .map(|(event, _)| event)
            .filter(|event| !unsent.contains(event))
            .collect()
    }

    /// Goes on with another worker. The machine must be paused, and the old worker's lanes closed. Returns that
    /// worker's numbering. Call `resume` next.
    pub fn change_worker(
        &mut self,
        successor: Successor,
        since: Since,
        now: Instant,
    ) -> Result<Sequencer, Fatal> {
        let Successor { sequencer, medium, resume_for, allowance, notices } = successor;
        let mut again = if since == Since::Parking { self.outbox.unacknowledged()? } else { Vec::new() };
        again.retain(|command| !is_for_one_worker(command));
        let old = self.outbox.replace_sequencer(sequencer);
        self.outbox.adopt_connection(medium == Medium::Network);
        (self.medium, self.stall, self.patience) =
            (Some(medium), StallDetector::new(now), patience(resume_for));
        (self.uploads, self.downloads, self.abandoned) = Default::default();
        (self.allowance, self.allowance_used) = (allowance.unwrap_or(u64::MAX), 0);

        let restored = match since {
            Since::Pause | Since::Parking => {
                self.release_unclaimed_patches();
                self.sent_transfers()
            }
            Since::Checkpoint => self.begin_replay()?,
        };
        self.commands.restart_transfers();
        restored.into_iter().for_each(|event| self.start_upload(Some(event)));
        again.iter().for_each(|command| _ = self.outbox.push(command));
        notices.into_iter().try_for_each(|notice| self.take_notice(notice)).map(|()| old)
    }
}
