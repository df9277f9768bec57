//! What each process group on this machine uses. A worker leads a group, which includes all that it has started.

use std::collections::HashMap;

/// These are ordered by their memory first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupUse {
    pub resident_bytes: u64,
    pub processes: usize,
}

/// Reads every process's figures from /proc, and sums them by the id of the group.
pub fn measure() -> HashMap<u32, GroupUse> {
    let mut groups = HashMap::<_, GroupUse>::new();
    // A process that exits meanwhile gives an error, and is passed over.
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    for stat in processes.filter_map(|process| process.stat().ok()) {
        let group = groups.entry(stat.pgrp as u32).or_default();
        group.resident_bytes += stat.rss * procfs::page_size();
        group.processes += 1;
    }
    groups
}
