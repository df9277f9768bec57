//! Fail-over: running the log's commands again on a worker that has restored the last checkpoint.
//!
//! A command that had finished runs with a stand-in for its transfer, and must give what it gave before. One that had
//! not simply finishes now, but the program hears of that only once all that it had been given has proved true.

use prost::Message;
use rustc_hash::FxHashMap;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Await, Command, CommandBatch, Done, Id, notice};

use super::action::Action;
use super::log::{Log, NOT_KEPT, Outcome, Replay, Step};
use super::pause::is_own;
use super::repeats::RepeatedOutput;
use super::{Fatal, Machine};

const NOT_REPEATABLE: &str = "its kernels are not repeatable: run again from the last checkpoint, they have given other results than before";

impl<T> Machine<T> {
    /// Starts a new log. Call it at the session's start, and then when the machine is paused and settled at a checkpoint.
    pub fn start_log(&mut self) {
        self.release_unclaimed_patches();
        self.log = Some(Log::new(self.sent_transfers()));
        // The first checkpoint after a replay comes only once all commands that can run have done so.
        let (repeats, _) = (std::mem::take(&mut self.repeated_output), std::mem::take(&mut self.repeats));
        if !repeats.is_empty() {
            self.ask(Action::Refusal(
                "run again from the last checkpoint, its kernels have printed other text".into(),
            ));
            let held = repeats.finish();
            self.output_received += held.len() as u64;
            self.ask(Action::Output(held.into()));
        }
    }

    /// A snapshot's last search can find changes that no command has said that it may make.
    pub(super) fn release_unclaimed_patches(&mut self) {
        std::mem::take(&mut self.patches.unclaimed)
            .into_iter()
            .for_each(|patch| self.ask(Action::Patch(patch)));
    }

    pub fn log(&self) -> Option<&Log> {
        self.log.as_ref()
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.is_some()
    }

    /// Fails with the reason unless the log can be replayed.
    pub fn check_log(&self) -> Result<(), &'static str> {
        let log = self.log.as_ref().ok_or("it has no checkpoint")?;
        let are_kept = self.commands.transfers().iter().all(|(_, transfer)| transfer.can_be_repeated());
        log.spoilt.or((!are_kept).then_some(NOT_KEPT)).map_or(Ok(()), Err)
    }

    /// Returns the transfers whose commands are in the checkpoint.
    pub(super) fn begin_replay(&mut self) -> Result<Vec<Id>, Fatal> {
        self.check_log()?;
        let log = self.log.as_mut().ok_or("it has no checkpoint")?;
        let (steps, mut outcomes, mut replies) = (log.close(), FxHashMap::default(), FxHashMap::default());
        for step in steps {
            match *step {
                Step::Commands(_) => {}
                Step::Finished(event, outcome) => _ = outcomes.insert(event, outcome),
                Step::Replied { call, code } => _ = replies.insert(call, code),
            }
        }
        self.replay = Some(Replay { steps: 0..steps.len(), outcomes, replies, awaited: None });
        (self.commands.stand_ins, self.repeats) = (log.stand_ins.clone(), log.given);
        self.repeated_output = RepeatedOutput::of(&log.output);
        // The commands that these notices are about count as unfinished.
        (self.progress, self.patches) = Default::default();
        Ok(log.restored.clone())
    }

    /// Sends the log's commands, as far as all that the program knew before them has come true again.
    pub(super) fn advance_replay(&mut self) -> Result<(), Fatal> {
        while let Some((replay, log)) = self.replay.as_mut().zip(self.log.as_ref()) {
            let next = replay.steps.clone().next();
            match next
                .map(|index| log.step(index).cloned().ok_or(log.spoilt.unwrap_or_default()))
                .transpose()?
            {
                None => {
                    self.replay = None;
                    self.resume();
                }
                Some(Step::Commands(_)) if !self.outbox.has_room() => break,
                Some(Step::Commands(batch)) => {
                    replay.steps.start += 1;
                    CommandBatch::decode(batch)?
                        .commands
                        .into_iter()
                        .for_each(|command| self.send_again(command));
                    self.flush();
                }
                Some(Step::Finished(event, _)) if replay.outcomes.contains_key(&event) => {
                    if replay.awaited.replace(event) != Some(event) {
                        self.post_own(Body::Await(Await { event: Some(event) }));
                    }
                    break;
                }
                Some(Step::Replied { call, .. }) if replay.replies.contains_key(&call) => break,
                Some(_) => replay.steps.start += 1,
            }
        }
        Ok(())
    }

    fn send_again(&mut self, mut command: Command) {
        match &mut command.body {
            Some(Body::Enqueue(enqueue)) => self.start_upload(enqueue.event),
            Some(Body::CreateSlab(slab)) => {
                slab.address =
                    self.log.as_ref().and_then(|log| log.slabs.get(&command.call)).map_or(0, |&it| it)
            }
            _ => {}
        }
        self.outbox.push(&command);
    }

    /// Returns whether this is the end of a command that had finished before, and fails if it has ended otherwise.
    pub(super) fn check_repeated_finish(&mut self, event: Id, outcome: Outcome) -> Result<bool, Fatal> {
        let Some(expected) = self.replay.as_mut().and_then(|replay| replay.outcomes.remove(&event)) else {
            return Ok(false);
        };
        self.commands.remove_stand_in(event);
        match outcome.status {
            _ if outcome == expected => Ok(true),
            status if status == expected.status => Err(NOT_REPEATABLE.into()),
            status => Err(format!("run again from the last checkpoint, a command has given {status}").into()),
        }
    }

    /// Takes out of a notice what the program has been given before, and notes the rest in the log.
    pub(super) fn leave_out_repeats(
        &mut self,
        mut notice: notice::Body,
    ) -> Result<Option<notice::Body>, Fatal> {
        use notice::Body;
        let Some(log) = &mut self.log else { return Ok(Some(notice)) };
        let is_counted_repeat = |repeats: &mut usize, given: &mut usize| {
            let is_repeat = *repeats > 0;
            if is_repeat {
                *repeats -= 1
            } else {
                *given += 1
            }
            is_repeat
        };
        let is_repeat = match &mut notice {
            Body::Output(text) => {
                if !self.repeated_output.is_empty() {
                    *text = self.repeated_output.filter(text).into();
                }
                log.add_output(text);
                text.is_empty()
            }
            Body::Failure(_) => is_counted_repeat(&mut self.repeats.failures, &mut log.given.failures),
            Body::ContextMessage(_) => is_counted_repeat(&mut self.repeats.messages, &mut log.given.messages),
            Body::Patch(patch) => {
                self.patches.unclaimed.push(std::mem::take(patch));
                return Ok(None);
            }
            Body::Done(Done { event: Some(event), ends_patches: true, .. }) => {
                self.patches.by_event.insert(*event, std::mem::take(&mut self.patches.unclaimed));
                false
            }
            Body::Reply(reply) if is_own(reply.call) => false,
            Body::Reply(reply) => {
                let expected = self.replay.as_mut().and_then(|replay| replay.replies.remove(&reply.call));
                match expected {
                    None => log.add_reply(reply),
                    Some(code) if code == reply.code => {}
                    Some(_) => {
                        return Err(format!(
                            "run again from the last checkpoint, a call has given {}",
                            reply.code
                        )
                        .into());
                    }
                }
                expected.is_some()
            }
            _ => false,
        };
        Ok((!is_repeat).then_some(notice))
    }
}
