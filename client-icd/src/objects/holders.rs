//! Who holds the newest bytes of a buffer: the server, the host memory in which the buffer is mapped, or both.
//!
//! The table belongs to the object that owns the storage, so a buffer, its sub-buffers and images over it agree. A
//! command counts as writing from when it is enqueued, so the host's bytes are never taken to be newer than they are.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rangemap::RangeSet;
use telecl_proto::ClResult;

use crate::lock::{Mutex, rank};

/// A table with more ranges than this gives up, and takes the server to hold everything.
const RANGES: usize = 1024;

/// Where a new buffer's bytes are.
#[derive(Clone, Copy, PartialEq)]
pub enum Initially {
    /// They are undefined, so any memory holds them.
    Nowhere,
    OnServer,
    /// They are in the program's memory that backs the buffer.
    OnHost,
}

pub struct Holders {
    size: usize,
    /// Memory that a kernel can reach without naming it has no table.
    table: Option<Mutex<Table>>,
    /// A write would change nothing in the table, so a launch need not lock it.
    is_all_stale: AtomicBool,
    /// Until the device first uses a buffer that keeps its bytes on the host: the ranges that the server lacks.
    unsent: Mutex<Option<RangeSet<usize>>, rank::FirstUse>,
    /// Whether `unsent` is set.
    is_unused: AtomicBool,
}

#[derive(Default)]
struct Table {
    /// What may have been given contents.
    written: RangeSet<usize>,
    /// Where the server may have newer bytes than the host.
    stale: RangeSet<usize>,
    /// It goes up whenever bytes become stale.
    version: u64,
}

/// When a map began to fetch its bytes.
#[derive(Clone, Copy)]
pub struct Version(u64);

impl Holders {
    /// For an object whose newest bytes are always taken to be on the server.
    pub fn server() -> Self {
        Self {
            size: 0,
            table: None,
            is_all_stale: true.into(),
            unsent: Mutex::default(),
            is_unused: false.into(),
        }
    }

    /// With `keeps_on_host`, the host's bytes are not sent until the device is to use the buffer.
    pub fn new(size: usize, initially: Initially, keeps_on_host: bool) -> Self {
        let all_if = |holds: bool| RangeSet::from_iter(holds.then_some(0..size));
        let (written, stale) =
            (all_if(initially != Initially::Nowhere), all_if(initially == Initially::OnServer));
        Self {
            size,
            table: Some(Table { written, stale, version: 0 }.into()),
            is_all_stale: false.into(),
            unsent: keeps_on_host.then(|| all_if(initially == Initially::OnHost)).into(),
            is_unused: keeps_on_host.into(),
        }
    }

    fn with_table<T>(&self, call: impl FnOnce(&mut Table) -> T) -> Option<T> {
        let mut table = self.table.as_ref()?.lock();
        let result = call(&mut table);
        if table.written.len().max(table.stale.len()) > RANGES {
            table.note_device_write(0..self.size);
        }
        Some(result)
    }

    /// Notes a command that may write this range on the device. Call it under the context's `Submit` lock.
    pub fn note_device_write(&self, range: Range<usize>) {
        if !self.is_all_stale.load(SeqCst) {
            self.is_all_stale.store(range == (0..self.size), SeqCst);
            self.with_table(|table| table.note_device_write(range));
        }
    }

    /// Notes an unmap that sends this range from the host, after which both sides hold it.
    pub fn note_host_write(&self, range: Range<usize>) {
        self.with_table(|table| table.written.insert(range));
    }

    /// Notes that the buffer is mapped in new pages, which hold none of its bytes.
    pub fn forget_host(&self) {
        self.with_table(|table| (table.stale, table.version) = (table.written.clone(), table.version + 1));
    }

    /// Whether a map of this range need fetch nothing.
    pub fn is_on_host(&self, range: &Range<usize>) -> bool {
        self.with_table(|table| !table.stale.overlaps(range)) == Some(true)
    }

    /// For a range that is on the host: whether the server has the very same bytes.
    pub fn is_on_server_too(&self, range: &Range<usize>) -> bool {
        !self.is_unused.load(SeqCst)
            && self.with_table(|table| table.written.gaps(range).next().is_none()) == Some(true)
    }

    /// Call it under the context's `Submit` lock, for a map that is sure to follow all commands so far that use the buffer.
    pub fn begin_fetch(&self) -> Option<Version> {
        let version = self.with_table(|table| Version(table.version))?;
        self.is_all_stale.store(false, SeqCst);
        Some(version)
    }

    /// Notes that a map has completed. The host then holds its range, unless a write has been enqueued meanwhile.
    pub fn end_fetch(&self, range: Range<usize>, Version(version): Version) {
        self.with_table(|table| (table.version == version).then(|| table.stale.remove(range)));
    }

    /// Leaves an unmapped range on the host, if the device has not used the buffer yet. Returns whether it did.
    pub fn keep_on_host(&self, range: Range<usize>) -> bool {
        let mut unsent = self.unsent.lock();
        let Some(unsent) = unsent.as_mut().filter(|unsent| unsent.len() < RANGES) else { return false };
        unsent.insert(range.clone());
        self.note_host_write(range);
        true
    }

    /// Has `send` give the server each range that it lacks. This goes before any command that uses the device's copy.
    pub fn send_unsent(&self, send: impl FnMut(&Range<usize>) -> ClResult) -> ClResult {
        if self.is_unused.load(SeqCst) {
            let mut unsent = self.unsent.lock();
            unsent.iter().flat_map(RangeSet::iter).try_for_each(send)?;
            *unsent = None;
            self.is_unused.store(false, SeqCst);
        }
        Ok(())
    }
}

impl Table {
    fn note_device_write(&mut self, range: Range<usize>) {
        self.written.insert(range.clone());
        self.stale.insert(range);
        self.version += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(holders: &Holders) -> Vec<(usize, usize)> {
        let mut sent = Vec::new();
        holders.send_unsent(|range| Ok(()).inspect(|()| sent.push((range.start, range.end)))).unwrap();
        sent
    }

    #[test]
    fn only_what_the_device_may_have_written_is_fetched() {
        let holders = Holders::new(100, Initially::Nowhere, false);
        holders.note_device_write(40..60);
        assert_eq!([0..40, 30..50, 60..100].map(|range| holders.is_on_host(&range)), [true, false, true]);
        assert!(!holders.is_on_server_too(&(0..40)), "undefined bytes may differ");
    }

    #[test]
    fn a_fetch_counts_only_if_no_write_was_enqueued_meanwhile() {
        let holders = Holders::new(100, Initially::OnServer, false);
        holders.note_device_write(0..100);
        let overtaken = holders.begin_fetch().unwrap();
        holders.note_device_write(0..100);
        holders.end_fetch(0..100, overtaken);
        assert!(!holders.is_on_host(&(0..1)));
        holders.end_fetch(0..50, holders.begin_fetch().unwrap());
        assert!(holders.is_on_host(&(0..50)) && !holders.is_on_host(&(0..51)));
        holders.forget_host();
        assert!(!holders.is_on_host(&(0..1)));
    }

    #[test]
    fn unmapped_bytes_stay_on_the_host_until_the_first_use() {
        let holders = Holders::new(100, Initially::Nowhere, true);
        assert!([0..10, 10..20, 50..60].into_iter().all(|range| holders.keep_on_host(range)));
        assert!(holders.send_unsent(|_| Err(-5)).is_err() && !holders.is_on_server_too(&(0..10)));
        assert_eq!([sent(&holders), sent(&holders)], [vec![(0, 20), (50, 60)], vec![]]);
        assert!(!holders.keep_on_host(0..10) && holders.is_on_server_too(&(0..10)));
    }

    #[test]
    fn scattered_writes_do_not_grow_the_table_without_bound() {
        let holders = Holders::new(4 * RANGES, Initially::Nowhere, false);
        (0..=RANGES).for_each(|index| holders.note_device_write(2 * index..2 * index + 1));
        assert_eq!(holders.with_table(|table| table.stale.len()), Some(1));
    }
}
