//! Answering the call of a command that waits for its session's turn, so that the answer is the driver's own verdict.

use opencl_sys::CL_COMPLETE;

use super::{Call, CommandQueue, DriverQueue, SessionState, Task};

impl<Q: DriverQueue> Task<Q> {
    pub fn has_call(&self) -> bool {
        self.call.is_some()
    }

    /// Whether it has a call to answer, and only the session's share of the device holds it back.
    pub(super) fn waits_for_access(&self, queue: &CommandQueue<Q>) -> bool {
        self.call.as_ref().is_some_and(|call| queue.driver.host_time() < call.deadline)
            && self.work.occupies_device()
            && self.could_begin()
            && !queue.is_deep()
            && !queue.has_access(true)
    }

    pub(super) fn answer_unless(&mut self, must_wait: bool, session: &mut SessionState<Q::Event>) {
        if let Some(call) = self.call.take_if(|_| !must_wait) {
            call.answer(0, session);
        }
    }

    /// Fails its call. To the client it has never existed, so it ends without a notice.
    pub(super) fn refuse(
        &mut self,
        queue: &CommandQueue<Q>,
        call: Call,
        code: i32,
        session: &mut SessionState<Q::Event>,
    ) {
        queue.driver.meter().count_error();
        call.answer(code, session);
        self.done.event.take().and_then(|id| session.events.remove(&id));
        self.give_up(CL_COMPLETE, session);
    }
}
