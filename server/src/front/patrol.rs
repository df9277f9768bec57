//! The front's rounds, which end the sessions that may no longer go on.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::identity::UNREADABLE;
use super::workers::Workers;

const INTERVAL: Duration = Duration::from_millis(500);

/// What a worker may have resident beside its session's memory. Compilers take most of it.
const OVERHEAD_BYTES: u64 = 1 << 30;
/// A worker, and the linkers that its driver runs.
const PROCESSES: usize = 128;

pub async fn keep(workers: Arc<Workers>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        check_passes(&workers);
        check_memory(&workers);
    }
}

pub fn check_passes(workers: &Workers) {
    let sessions = workers.sessions.lock();
    let refused = sessions
        .live
        .values()
        .filter_map(|session| Some((session, session.pass.check(&workers.settings.state).err()?)));
    refused
        .filter(|&(_, reason)| reason != UNREADABLE)
        .for_each(|(session, reason)| session.process.end(reason));
}

/// A kernel on a CPU device can take memory behind its worker's back, so the kernel's own figures decide.
fn check_memory(workers: &Workers) {
    let sessions = workers.sessions.lock();
    let identities: HashSet<_> = sessions.live.values().map(|session| &session.pass.identity).collect();
    let limited: Vec<_> =
        identities.into_iter().filter_map(|who| Some((who, workers.enforced_memory(who)?))).collect();
    if limited.is_empty() {
        return;
    }
    let groups = process_groups();
    for (identity, memory) in limited {
        let used = |session: &&super::sessions::Session| {
            groups.get(&session.process.pid).copied().unwrap_or_default()
        };
        let beyond: u64 =
            sessions.of(identity).map(|session| used(&session).0.saturating_sub(OVERHEAD_BYTES)).sum();
        // Twins may double what a session holds.
        if let Some(largest) = sessions.of(identity).max_by_key(used).filter(|_| beyond / 2 > memory) {
            largest
                .process
                .end(format!("its worker took far more memory than the quota of {}", ByteSize(memory)));
        }
        for session in sessions.of(identity).filter(|session| used(session).1 > PROCESSES) {
            session.process.end(format!("its worker started over {PROCESSES} processes"));
        }
    }
}

/// The resident bytes and the processes of each process group.
fn process_groups() -> HashMap<u32, (u64, usize)> {
    let read = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some((fields.nth(2)?.parse::<u32>().ok()?, fields.nth(18)?.parse::<u64>().ok()?))
    };
    let mut groups = HashMap::<_, (u64, usize)>::new();
    for (group, pages) in fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read) {
        let (bytes, count) = groups.entry(group).or_default();
        (*bytes, *count) = (*bytes + pages * rustix::param::page_size() as u64, *count + 1);
    }
    groups
}
