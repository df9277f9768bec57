//! In a session with checkpoints, the commands that may write twinned memory run one at a time.

use super::{DriverQueue, Observer, SessionState, Task, Turn, Urgency};

impl<Q: DriverQueue> Task<Q> {
    /// Has its end seen at once, if other commands will wait for their turns until then.
    pub fn expect_turn(&mut self, session: &SessionState<Q::Event>) {
        if session.turn != Turn::Unused && !self.written.is_empty() {
            self.observer = Observer::Program;
            self.event.urgency.set(Urgency::Awaited);
        }
    }

    /// Returns whether it may begin, as far as the other commands that may write twinned memory are concerned.
    pub(super) fn take_turn(&mut self, session: &mut SessionState<Q::Event>) -> bool {
        if session.turn == Turn::Unused || self.written.is_empty() {
            return true;
        }
        self.done.ends_patches = session.turn.step(Turn::Free, Turn::Running);
        self.done.ends_patches
    }
}
