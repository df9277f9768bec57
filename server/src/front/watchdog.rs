//! The watchdog, which ends each session whose credential is no longer valid or whose worker takes too much.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::task::spawn_blocking;

use super::devices::Devices;
use super::identity::REVOCATIONS_UNREADABLE;
use super::sessions::{Session, Sessions};
use super::settings::Live;
use crate::state::StateDir;
use crate::sys::process_groups;

const INTERVAL: Duration = Duration::from_millis(500);

/// Measuring every process is slow on a large machine. So workers without a memory quota are checked in only one
/// round out of this many.
const ROUNDS_PER_FULL_CHECK: u64 = 8;

/// What a worker may have resident beside its session's memory. Compilers take most of it.
const OVERHEAD_BYTES: u64 = 1 << 30;
/// The most processes in a worker's group, which are the worker and the linkers that its driver runs.
const MOST_PROCESSES: usize = 128;

pub struct Watchdog {
    pub state: StateDir,
    pub live: Arc<Live>,
    pub devices: Arc<Devices>,
    pub sessions: Arc<Sessions>,
}

impl Watchdog {
    pub async fn run(self) {
        for round in 0u64.. {
            tokio::time::sleep(INTERVAL).await;
            check_credentials(&self.sessions, &self.state);
            self.check_workers(round % ROUNDS_PER_FULL_CHECK == 0).await;
        }
    }

    /// A kernel on a CPU device can take memory and start processes without its worker's knowledge. So for identities
    /// that have such a device, the operating system's own figures decide.
    async fn check_workers(&self, even_without_quota: bool) {
        let mut identities: HashSet<_> =
            self.sessions.lock().live.values().map(|session| session.principal.identity.clone()).collect();
        identities.retain(|identity| {
            let quota = &self.live.quota_of(identity);
            self.devices.allows_native_code(quota) && (even_without_quota || quota.memory.is_some())
        });
        if identities.is_empty() {
            return;
        }
        let groups = spawn_blocking(process_groups::measure).await.unwrap_or_default();
        let used = |session: &&Session| groups.get(&session.worker.pid).copied().unwrap_or_default();
        let table = self.sessions.lock();
        for identity in &identities {
            for session in table.of(identity).filter(|session| used(session).processes > MOST_PROCESSES) {
                session.worker.fail(format!("its worker started over {MOST_PROCESSES} processes"));
            }
            let Some(memory) = self.live.quota_of(identity).memory else { continue };
            // Sessions keep what they had when their quota was lowered.
            let memory =
                memory.max(table.of(identity).map(|session| session.credit).fold(0, u64::saturating_add));
            let beyond_overhead = |session| used(&session).resident_bytes.saturating_sub(OVERHEAD_BYTES);
            // Twice the quota is allowed, since a worker may keep a second copy of an SVM allocation.
            let is_over = table.of(identity).map(beyond_overhead).sum::<u64>() / 2 > memory;
            if is_over && let Some(largest) = table.of(identity).max_by_key(used) {
                let quota = ByteSize(memory);
                largest.worker.fail(format!("its worker took far more memory than the quota of {quota}"));
            }
        }
    }
}

/// Ends each session whose credential has been revoked or has expired.
pub fn check_credentials(sessions: &Sessions, state: &StateDir) {
    for session in sessions.lock().live.values() {
        match session.principal.check(state) {
            Ok(()) | Err(REVOCATIONS_UNREADABLE) => {}
            Err(reason) => session.worker.fail(reason),
        }
    }
}
