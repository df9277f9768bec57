//! Answering the call of a command that waits for its session's turn, so that the answer is the driver's own verdict.

use std::time::Duration;

use opencl_sys::CL_COMPLETE;
use telecl_proto::v1::Reply;
use telecl_proto::v1::notice::Body;

use super::{CommandQueue, DriverQueue, SessionState, Task, Urgency};

/// The longest that a call waits for its session's turn. It is then answered by the specification's checks alone.
const PATIENCE: Duration = Duration::from_millis(250);

/// A call that has not been answered.
pub(super) struct Call {
    number: u64,
    deadline: Duration,
}

impl Call {
    pub(super) fn new(number: u64, now: Duration) -> Self {
        Self { number, deadline: now + PATIENCE }
    }

    fn answer<E>(self, code: i32, session: &mut SessionState<E>) {
        session.notices.push(Body::Reply(Reply { call: self.number, code, value: None }), Urgency::Awaited);
    }
}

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
