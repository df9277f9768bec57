//! The table of sessions as the front's tasks share it: behind a lock, with a way to wait for a session to start or end.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use telecl_proto::placement::Limits;
use telecl_proto::v1::{Fate, Id};
use tokio::sync::Notify;

use super::departures::RECHECK_INTERVAL;
use super::session::Session;
use super::table::Table;

pub struct Sessions {
    table: Mutex<Table>,
    /// Notified whenever a session is removed.
    departed: Notify,
    /// Notified whenever a session has been given its worker.
    started: Notify,
}

impl Sessions {
    pub fn new(limits: Limits) -> Self {
        Self { table: Mutex::new(Table::new(limits)), departed: Notify::new(), started: Notify::new() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    pub fn is_draining(&self) -> bool {
        self.lock().board.is_draining
    }

    /// From now on, only clients that were already promised a session are admitted.
    pub fn start_draining(&self) {
        self.lock().board.is_draining = true;
    }

    /// Wakes the early connections, after a session has been added to the live ones.
    pub fn note_started(&self) {
        self.started.notify_waiters();
    }

    /// Waits for the session that an early connection names.
    pub async fn opened_as(&self, opening: Id) -> Id {
        let is_named =
            |session: &Session| session.origin.opening == Some(opening) && !session.worker.is_ending();
        loop {
            let start = self.started.notified();
            if let Some((&id, _)) = self.lock().live.iter().find(|(_, session)| is_named(session)) {
                return id;
            }
            start.await;
        }
    }

    /// Removes a session whose worker has gone, and wakes those who wait for what it held.
    pub fn remove(&self, id: Id, fate: Fate) {
        self.lock().remove(id, fate);
        self.departed.notify_waiters();
    }

    /// Ends turns on devices when their time is up.
    pub async fn keep_turns(self: Arc<Self>) {
        let rescheduled = self.lock().turns.rescheduled.clone();
        loop {
            let deadline = self.lock().turns.tick();
            match deadline {
                Some(deadline) => _ = tokio::time::timeout_at(deadline.into(), rescheduled.notified()).await,
                None => rescheduled.notified().await,
            }
        }
    }

    /// Returns once `must_wait` no longer holds, or after the `longest` time.
    pub async fn wait_while(&self, longest: Duration, mut must_wait: impl FnMut(&mut Table) -> bool) {
        let started = Instant::now();
        loop {
            let departure = self.departed.notified();
            if !must_wait(&mut self.lock()) || started.elapsed() > longest {
                return;
            }
            let _ = tokio::time::timeout(RECHECK_INTERVAL, departure).await;
        }
    }
}
