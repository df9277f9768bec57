//! A program's claim on the devices of one server, while it has no session there.

use std::sync::mpsc;
use std::time::{Instant, SystemTime};

use telecl_proto::placement::PAUSE_TIME;
use telecl_proto::v1::lease_request::Wish;
use telecl_proto::v1::{Id, Take, Wait};

use crate::lock::Mutex;

pub struct Lease {
    pub id: Id,
    take: Take,
    /// Whether the server limits the sessions on a device, or the lease reserves memory, so that something could be
    /// lost between two sessions.
    pub(super) is_capped: bool,
    /// When the lease was first granted, in milliseconds since the Unix epoch. If the program has to queue again, this
    /// decides its place.
    since_millis: u64,
    state: Mutex<State>,
}

enum State {
    /// Dropping the sender stops the renewals.
    Renewed { _renewal: mpsc::Sender<()> },
    /// The server has been asked to keep the place, at the end of a session.
    Kept(Instant),
    /// A session has taken it over, or it has been given up.
    Ended,
}

/// The time by which leases are dated.
pub fn now_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl Lease {
    pub fn new(id: Id, take: Take, is_capped: bool, renewal: mpsc::Sender<()>) -> Self {
        let since_millis = now_millis();
        Self { id, take, is_capped, since_millis, state: State::Renewed { _renewal: renewal }.into() }
    }

    pub fn stop_renewing(&self) {
        *self.state.lock() = State::Ended;
    }

    pub(super) fn note_kept(&self) {
        *self.state.lock() = State::Kept(Instant::now());
    }

    /// Ends the lease on this side, without waiting for the lock. Returns whether the server may still have the lease.
    pub fn give_up(&self) -> bool {
        match self.state.try_lock().map(|mut state| std::mem::replace(&mut *state, State::Ended)) {
            Some(State::Renewed { .. }) => true,
            Some(State::Kept(since)) => since.elapsed() < PAUSE_TIME,
            Some(State::Ended) | None => false,
        }
    }

    /// Returns what to ask the server for before a session, and what to ask for if that is refused. Returns `None` if
    /// the program is sure to be admitted.
    pub(super) fn wishes(&self) -> Option<(Wish, Wish)> {
        let is_sure = !self.is_capped || matches!(*self.state.lock(), State::Renewed { .. });
        let (devices, since_millis) = (self.take.devices.clone(), self.since_millis);
        let wait = Wait { count: devices.len() as u32, devices, since_millis, ..Wait::default() };
        (!is_sure).then_some((Wish::Take(self.take.clone()), Wish::Wait(wait)))
    }
}
