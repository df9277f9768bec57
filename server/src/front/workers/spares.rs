//! Spare workers. Loading a GPU's driver takes over 100 ms, so an identity's next worker is started in advance.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::launcher::Launcher;
use crate::front::identity::Identity;
use crate::front::process::Worker;

/// The most identities that have a spare at once.
const MOST_SPARES: usize = 8;
/// A spare that is not used within this time is killed.
const LIFETIME: Duration = Duration::from_secs(120);
/// How many times in a row a spare is started, if each one fails or lacks a device.
const ATTEMPTS: usize = 3;

pub struct Spares {
    launcher: Launcher,
    /// An identity's entry is `None` while its spare is being launched.
    ready: Mutex<HashMap<Identity, Option<Arc<Worker>>>>,
}

impl Spares {
    pub fn new(launcher: Launcher) -> Self {
        Self { launcher, ready: Mutex::default() }
    }

    /// A worker for a new session: the identity's spare if it has one, or else a new one.
    pub async fn take_or_launch(&self, identity: &Identity) -> Result<Arc<Worker>> {
        let entry = self.ready.lock().extract_if(|who, spare| who == identity && spare.is_some()).next();
        match entry.and_then(|(_, spare)| spare).filter(|spare| !spare.is_ending()) {
            Some(spare) => Ok(spare),
            None => self.launcher.launch(identity).await,
        }
    }

    /// Kills the spares, whose limits were set when they were launched.
    pub fn discard_all(&self) {
        self.ready.lock().values().flatten().for_each(|spare| spare.discard());
    }

    /// Launches a spare for an identity, and kills it if no session has taken it by the end of its lifetime.
    pub async fn replenish(self: Arc<Self>, identity: Identity) {
        // The pause lets the session that has just been opened connect first.
        sleep(Duration::from_millis(50)).await;
        for _ in 0..ATTEMPTS {
            let Some(spare) = self.launch_if_wanted(&identity).await else { return };
            let (own, expiry) = (Arc::downgrade(&spare), Instant::now() + LIFETIME);
            let has_failed = timeout_at(expiry, spare.wait_for_start()).await == Ok(false);
            // A reference held here would keep the worker's descriptors open after its session has ended.
            drop(spare);
            if !has_failed {
                sleep_until(expiry).await;
            }
            let is_own = |spare: &Arc<Worker>| Arc::as_ptr(spare) == own.as_ptr();
            let unused = self.ready.lock().extract_if(|_, spare| spare.as_ref().is_some_and(is_own)).next();
            let Some((_, Some(spare))) = unused else { return };
            spare.discard();
            if !has_failed {
                return;
            }
        }
    }

    async fn launch_if_wanted(&self, identity: &Identity) -> Option<Arc<Worker>> {
        let is_wanted = |ready: &HashMap<_, _>| ready.len() < MOST_SPARES && !ready.contains_key(identity);
        if self.launcher.sessions.is_draining() || !is_wanted(&self.ready.lock()) {
            return None;
        }
        self.ready.lock().insert(identity.clone(), None);
        let spare = self.launcher.launch(identity).await.ok();
        match &spare {
            Some(spare) => self.ready.lock().insert(identity.clone(), Some(spare.clone())),
            None => self.ready.lock().remove(identity),
        };
        spare
    }
}
