//! A call of the client's that the schedule is to answer.

use std::time::Duration;

use telecl_proto::v1::Reply;
use telecl_proto::v1::notice::Body;

use super::pending_notices::Urgency;
use super::session_state::SessionState;

/// The longest that a call waits for its session's turn. It is then answered by the specification's checks alone.
const PATIENCE: Duration = Duration::from_millis(250);

pub struct Call {
    number: u64,
    pub deadline: Duration,
}

impl Call {
    pub fn new(number: u64, now: Duration) -> Self {
        Self { number, deadline: now + PATIENCE }
    }

    pub fn answer<E>(self, code: i32, session: &mut SessionState<E>) {
        session.notices.push(Body::Reply(Reply { call: self.number, code, value: None }), Urgency::Awaited);
    }
}
