//! The front's rounds, which end the sessions that may no longer go on.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::task::spawn_blocking;

use super::identity::UNREADABLE;
use super::sessions::Session;
use super::site::Site;

const INTERVAL: Duration = Duration::from_millis(500);

/// Reading all of /proc is dear on a large machine, so without a memory quota only one round in this many does.
const SELDOM: u64 = 8;

/// What a worker may have resident beside its session's memory. Compilers take most of it.
const OVERHEAD_BYTES: u64 = 1 << 30;
/// A worker, and the linkers that its driver runs.
const PROCESSES: usize = 128;

pub async fn keep(site: Arc<Site>) {
    for round in 0u64.. {
        tokio::time::sleep(INTERVAL).await;
        check_passes(&site);
        check_workers(&site, round % SELDOM == 0).await;
    }
}

pub fn check_passes(site: &Site) {
    let sessions = site.sessions.lock();
    let refused = sessions
        .live
        .values()
        .filter_map(|session| Some((session, session.pass.check(&site.settings.state).err()?)));
    refused
        .filter(|&(_, reason)| reason != UNREADABLE)
        .for_each(|(session, reason)| session.process.end(reason));
}

/// A kernel on a CPU device can take memory and start processes behind its worker's back, so Linux's own
/// figures decide.
async fn check_workers(site: &Site, even_without_quota: bool) {
    let mut identities: HashSet<_> =
        site.sessions.lock().live.values().map(|session| session.pass.identity.clone()).collect();
    identities.retain(|identity| {
        site.runs_native_code(identity)
            && (even_without_quota || site.settings.quotas.of(identity).memory().is_some())
    });
    if identities.is_empty() {
        return;
    }
    let groups = spawn_blocking(process_groups).await.unwrap_or_default();
    let used = |session: &&Session| groups.get(&session.process.pid).copied().unwrap_or_default();
    let sessions = site.sessions.lock();
    for identity in &identities {
        for session in sessions.of(identity).filter(|session| used(session).1 > PROCESSES) {
            session.process.end(format!("its worker started over {PROCESSES} processes"));
        }
        let Some(memory) = site.settings.quotas.of(identity).memory() else { continue };
        let beyond: u64 =
            sessions.of(identity).map(|session| used(&session).0.saturating_sub(OVERHEAD_BYTES)).sum();
        // Twins may double what a session holds.
        if let Some(largest) = sessions.of(identity).max_by_key(used).filter(|_| beyond / 2 > memory) {
            largest
                .process
                .end(format!("its worker took far more memory than the quota of {}", ByteSize(memory)));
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
