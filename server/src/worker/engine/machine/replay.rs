//! Replaying a command buffer, as the ordinary commands that are its steps.

use std::cell::Cell;
use std::rc::Rc;

use opencl_sys::CL_INVALID_VALUE;
use telecl_proto::ClResult;
use telecl_proto::v1::{Enqueue, Id, ReplayStep, enqueue};

use super::{Engine, Objects, Transport};

impl<O: Objects, T: Transport> Engine<O, T> {
    /// Enqueues all but the last step of a replay, and returns that step. Any other command is returned as it is.
    pub(super) fn begin_replay(&mut self, mut command: Enqueue) -> ClResult<Enqueue> {
        let Some(enqueue::Work::Replay(id)) = command.work else { return Ok(command) };
        let (queue, steps) = (self.objects.queue(command.queue)?, self.objects.recording(id)?);
        let (last, earlier) = steps.split_last().ok_or(CL_INVALID_VALUE)?;
        self.schedule.check_room(steps.len())?;
        self.replay_status = None;
        for step in earlier {
            if command.wait_for.is_empty() && self.launch_if_plain(&queue, step) {
                continue;
            }
            // In an in-order queue each step has the wait list, so that each fails with it. In any other, a step waits
            // for the one before.
            let event = (!queue.is_in_order()).then(Id::mint);
            let wait_for = match event {
                Some(event) => std::mem::replace(&mut command.wait_for, vec![event]),
                None => command.wait_for.clone(),
            };
            let (queue, role) = (command.queue, ReplayStep::Earlier.into());
            self.add(
                Enqueue { queue, event, wait_for, quiet: true, step: role, ..step.clone() },
                false,
                None,
            )?;
        }
        let Enqueue { work, writes, .. } = last.clone();
        Ok(Enqueue { work, writes, step: ReplayStep::Last.into(), ..command })
    }

    pub(super) fn replay_status_for(&mut self, step: ReplayStep) -> Option<Rc<Cell<i32>>> {
        match step {
            ReplayStep::None => None,
            ReplayStep::Earlier => Some(self.replay_status.get_or_insert_default().clone()),
            ReplayStep::Last => self.replay_status.take(),
        }
    }
}
