//! The sub-devices of one call. They outlast a session, so that a program which holds nothing else has none. Each
//! session that uses one makes them again.

use std::sync::{Arc, Weak};

use telecl_proto::ClResult;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Id, PartitionDevice};

use crate::lock::{Mutex, rank};
use crate::session::SessionGuard;

pub struct Partition {
    command: PartitionDevice,
    /// Held while they are being made.
    making: Mutex<(), rank::Request>,
    state: Mutex<State>,
}

struct State {
    /// The session that has them.
    session: Weak<SessionGuard>,
    released: Vec<Id>,
}

impl Partition {
    /// `session` has carried out the command.
    pub fn new(command: PartitionDevice, session: &Arc<SessionGuard>) -> Arc<Self> {
        let state = State { session: Arc::downgrade(session), released: Vec::new() };
        Arc::new(Self { command, making: ().into(), state: state.into() })
    }

    /// The session must have their parent.
    pub(super) fn make_in(&self, session: &Arc<SessionGuard>) -> ClResult {
        let _making = self.making.lock();
        if self.state.lock().session.as_ptr() == Arc::as_ptr(session) {
            return Ok(());
        }
        session.call(Body::PartitionDevice(self.command.clone()))?;
        let mut state = self.state.lock();
        state.session = Arc::downgrade(session);
        let released = state.released.clone();
        drop(state);
        released.into_iter().for_each(|id| session.release(id));
        Ok(())
    }

    pub(super) fn release(&self, id: Id) {
        let mut state = self.state.lock();
        state.released.push(id);
        let session = state.session.clone();
        drop(state);
        session.upgrade().inspect(|session| session.release(id));
    }
}
