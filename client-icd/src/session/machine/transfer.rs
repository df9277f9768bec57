//! A command's claim on host memory, and the bytes that are taken from that memory or stored in it.
//!
//! Lanes copy these bytes side by side, without the lock that guards the state machine.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use telecl_proto::extent::{Extent, Piece};
use telecl_proto::limits::{CHUNK_BYTES, INLINE_BYTES};
use telecl_proto::mirror::PageDiff;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::raw::{RawBytes, Sink};
use telecl_proto::v1::{Chunk, Id};
use telecl_proto::{ClResult, content};
use twox_hash::XxHash3_128;

use crate::host::{HostRegion, Tracking};
use crate::lock::{Mutex, RwLock, rank};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Direction {
    Read,
    /// A write whose chunks leave at once.
    Write,
    /// A write that waits for the server to ask for its bytes.
    DeferredWrite,
}

/// Where a write's chunks end.
#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    Regular,
    /// Where the bytes say, so that data which has only moved gives the same chunks again.
    ByContent,
}

/// The host memory that a command still needs after its call has returned.
pub struct Payload {
    pub direction: Direction,
    pub region: HostRegion,
    /// With it, a read records digests of its bytes, and a write is *sparse*: it sends only the changed pages.
    pub tracking: Option<Tracking>,
    /// For a sparse write that has already listed the pages that may have changed.
    pub diff: Option<PageDiff>,
}

pub struct Transfer {
    id: Id,
    pub queue: Id,
    /// The OpenCL call that its bytes are charged to.
    pub call: &'static str,
    pub direction: Direction,
    pub extent: Extent,
    pub addresses: Range<usize>,
    /// `None` once the command has finished, and the memory is the program's again.
    region: RwLock<Option<HostRegion>, rank::HostMemory>,
    /// Says the same without that lock, which `detach` holds for as long as it copies.
    is_revoked: AtomicBool,
    /// Whether a write's region is a copy of the program's memory.
    is_detached: AtomicBool,
    /// Whether a write has yet to be copied for the log.
    needs_keeping: AtomicBool,
    /// For a read that is logged: the sum of the digests of the pieces that have been stored.
    digest: OnceLock<AtomicU64>,
    tracking: Option<Tracking>,
    diff: OnceLock<PageDiff>,
    /// The chunks of a read that have been stored, and those that its `Done` says were sent.
    chunks_stored: AtomicU64,
    chunks_expected: AtomicU64,
    /// Held by the lane that is looking for the next cut.
    cutting: Mutex<(), rank::Object>,
    sending: Mutex<Sending, rank::Upload>,
}

/// How far a write has come.
#[derive(Default)]
struct Sending {
    offset: usize,
    /// Where the next piece ends, if that has been chosen by its content.
    cut: Option<usize>,
    is_all_taken: bool,
    /// Pieces that lanes are still working on.
    in_hand: usize,
    chunks: u64,
}

impl Transfer {
    pub fn new(id: Id, queue: Id, Payload { direction, region, tracking, diff }: Payload) -> Arc<Self> {
        Arc::new(Self {
            addresses: region.addresses(),
            tracking,
            diff: diff.map_or_else(OnceLock::new, OnceLock::from),
            ..Self::bare(id, queue, direction, region.extent(), Some(region))
        })
    }

    fn bare(id: Id, queue: Id, direction: Direction, extent: Extent, region: Option<HostRegion>) -> Self {
        Self {
            id,
            queue,
            call: crate::stats::current(),
            direction,
            extent,
            addresses: 0..0,
            region: RwLock::new(region),
            is_revoked: false.into(),
            is_detached: false.into(),
            needs_keeping: false.into(),
            digest: OnceLock::new(),
            tracking: None,
            diff: OnceLock::new(),
            chunks_stored: 0.into(),
            chunks_expected: u64::MAX.into(),
            cutting: Mutex::default(),
            sending: Mutex::default(),
        }
    }

    /// Readies it for a session that keeps a log, before any of it has travelled. It must not be sparse.
    pub fn prepare_for_log(&self) {
        match self.direction {
            Direction::Read => _ = self.digest.set(0.into()),
            Direction::Write => self.keep(),
            Direction::DeferredWrite => self.needs_keeping.store(true, SeqCst),
        }
    }

    pub(super) fn needs_keeping(&self) -> bool {
        self.needs_keeping.load(SeqCst)
    }

    /// Has a write go on from a copy of its bytes, which the log can keep, unless there is no room for one.
    pub fn keep(&self) {
        self.needs_keeping.store(false, SeqCst);
        self.replace_region(HostRegion::copy_for_log);
    }

    /// Whether it could be sent again, whatever has become of the program's memory since it began.
    pub(super) fn can_be_repeated(&self) -> bool {
        self.direction == Direction::Read || self.is_detached.load(SeqCst) || self.needs_keeping()
    }

    /// What stands for it when its command is run again. That touches none of the program's memory.
    pub(super) fn stand_in(&self) -> Arc<Self> {
        let region = self.is_detached.load(SeqCst).then(|| self.region.read().clone()).flatten();
        let stand_in = Self::bare(self.id, self.queue, self.direction, self.extent, region);
        Arc::new(Self { call: crate::stats::MOVES, digest: AtomicU64::new(0).into(), ..stand_in })
    }

    /// The digest of a logged read's bytes, whatever the order in which its chunks have come.
    pub(super) fn digest(&self) -> u64 {
        self.digest.get().map_or(0, |digest| digest.load(SeqCst))
    }

    /// Whether its bytes come with its `Done`, so that it needs no lane.
    pub fn is_small_read(&self) -> bool {
        self.direction == Direction::Read && self.extent.bytes() <= INLINE_BYTES
    }

    /// Notes how many chunks the server has sent in all, and returns whether they have all been stored.
    pub(super) fn expect_chunks(&self, chunks: u64) -> bool {
        self.chunks_expected.store(chunks, SeqCst);
        self.has_all_chunks()
    }

    pub fn has_all_chunks(&self) -> bool {
        self.chunks_stored.load(SeqCst) >= self.chunks_expected.load(SeqCst)
    }

    /// Puts bytes from the server in place, if they are a part of this read.
    pub fn store(&self, offset: usize, runs: &[u64], mut data: RawBytes<'_>) -> io::Result<()> {
        let pieces = self.pieces_of(offset, runs, data.len()).filter(|_| self.direction == Direction::Read);
        let pieces =
            pieces.ok_or_else(|| io::Error::other("the server sent bytes that were not asked for"))?;
        if let Some(digest) = self.digest.get() {
            digest.fetch_add(XxHash3_128::oneshot_with_seed(offset as u64, &data.to_vec()) as u64, SeqCst);
        }
        if let Some(region) = &*self.region.read() {
            for piece in pieces {
                let bytes = data.split_off(piece.extent.bytes());
                region.scatter(piece, bytes);
                self.tracking.iter().for_each(|tracking| tracking.record(piece.origin[0], bytes));
            }
        }
        self.chunks_stored.fetch_add(1, SeqCst);
        Ok(())
    }

    fn pieces_of(&self, offset: usize, words: &[u64], len: usize) -> Option<Vec<Piece>> {
        if self.tracking.as_ref().is_none_or(|tracking| tracking.mirror.is_none()) {
            return Some(vec![self.extent.piece_at(offset).filter(|piece| piece.extent.bytes() == len)?]);
        }
        let runs = runs::decode(words, offset, self.extent.bytes(), len).ok()?;
        runs.into_iter().map(|run| self.extent.slice(run).ok()).collect()
    }

    fn diff(&self) -> Option<&PageDiff> {
        self.tracking.as_ref().map(|tracking| self.diff.get_or_init(|| tracking.diff(self.extent.bytes())))
    }

    /// Whether a write must `scan` before its next piece can be taken.
    pub(super) fn needs_scan(&self, cuts: Cuts) -> bool {
        let is_due = match self.tracking {
            Some(_) => self.diff.get().is_none(),
            None => cuts == Cuts::ByContent && self.uncut_offset().is_some(),
        };
        is_due && !self.is_revoked.load(SeqCst)
    }

    /// Where the next piece of a dense write starts, if there is still a choice of where it ends.
    fn uncut_offset(&self) -> Option<usize> {
        let Sending { offset, cut, .. } = *self.sending.lock();
        (self.extent.is_linear() && cut.is_none() && offset + CHUNK_BYTES < self.extent.bytes())
            .then_some(offset)
    }

    /// Lists the pages of a sparse write that may have changed, or finds the next cut of a dense one. Both take too
    /// long for the machine's lock.
    pub fn scan(&self) {
        if self.diff().is_some() {
            return;
        }
        let _one_lane = self.cutting.lock();
        let Some(start) = self.uncut_offset() else { return };
        let ahead = self.region.read().as_ref().map(|it| it.raw_bytes(start..start + CHUNK_BYTES).to_vec());
        let Some(ahead) = ahead else { return };
        let (len, mut sending) = (content::first_cut(&ahead), self.sending.lock());
        if sending.offset == start {
            sending.cut = Some(start + len);
        }
    }

    /// Takes the next piece of a write, as a range of its packed bytes, to be given to `pack`.
    pub fn take_piece(&self) -> Option<Range<usize>> {
        let mut sending = self.sending.lock();
        if sending.is_all_taken || self.is_revoked.load(SeqCst) {
            return None;
        }
        let cut = sending.cut.take();
        let from = |offset| match self.diff() {
            Some(diff) => diff.piece_from(offset),
            None if self.extent.is_linear() => {
                let end = cut.unwrap_or(self.extent.bytes().min(offset + CHUNK_BYTES));
                (offset < self.extent.bytes()).then_some(offset..end)
            }
            None => self.extent.piece_at(offset).map(|piece| offset..offset + piece.extent.bytes()),
        };
        // A sparse write in which no page can have changed still sends one chunk, to say so.
        let piece = from(sending.offset).unwrap_or_default();
        (sending.offset, sending.is_all_taken) = (piece.end, from(piece.end).is_none());
        sending.in_hand += 1;
        Some(piece)
    }

    /// The chunk for a piece, without its data, and the runs that it is to carry. `None` if none is needed.
    pub fn pack(&self, piece: Range<usize>) -> Option<(Chunk, Runs)> {
        let mut header = Chunk { transfer: Some(self.id), offset: piece.start as u64, ..Chunk::default() };
        let Some(diff) = self.diff() else { return Some((header, Vec::from_iter(Some(piece)))) };
        let changes = diff.changes_in(piece.start, self.region.read().as_ref()?.raw_bytes(piece.clone()));
        diff.commit();
        header.runs = runs::encode(&changes);
        let mut sending = self.sending.lock();
        sending.in_hand -= 1;
        let is_last = sending.is_all_taken && sending.in_hand == 0;
        if changes.is_empty() && !is_last {
            return None;
        }
        sending.chunks += 1;
        header.count = if is_last { sending.chunks } else { 0 };
        Some((
            header,
            changes.into_iter().map(|run| piece.start + run.start..piece.start + run.end).collect(),
        ))
    }

    /// Appends the bytes of runs that `pack` gave, or zeros once the command has finished.
    pub fn gather(&self, runs: &[Range<usize>], out: &mut impl Sink) {
        let region = self.region.read();
        for run in runs {
            let piece = self.extent.slice(run.clone()).ok().or_else(|| self.extent.piece_at(run.start));
            match region.as_ref().zip(piece) {
                Some((region, piece)) => region.gather(piece, out),
                None => out.append_zeros(run.len()),
            }
        }
    }

    /// Forgets what has travelled, for a worker that has none of it. No lane may be working on it.
    pub(super) fn restart(&self) {
        self.chunks_stored.store(0, SeqCst);
        self.chunks_expected.store(u64::MAX, SeqCst);
        self.digest.get().inspect(|digest| digest.store(0, SeqCst));
        *self.sending.lock() = Sending::default();
        // The pages that it has sent already would otherwise count as unchanged.
        if let Some((tracking, diff)) = self.tracking.as_ref().zip(self.diff.get()) {
            let pages = diff.dirty().iter().map(|run| tracking.offset + run.start..tracking.offset + run.end);
            pages.for_each(|run| tracking.digests.forget(run));
        }
    }

    /// Has a write go on from a copy of its memory. Returns `false` if there is no room for one.
    pub fn detach(&self) -> bool {
        self.replace_region(HostRegion::snapshot)
    }

    fn replace_region(&self, copy: impl FnOnce(&HostRegion) -> ClResult<HostRegion>) -> bool {
        // Lanes go on sending while the copy is made.
        let copy = match self.region.read().as_ref().filter(|_| !self.is_detached.load(SeqCst)).map(copy) {
            Some(Ok(copy)) => copy,
            made => return made.is_none(),
        };
        let original = self.region.write().as_mut().map(|region| std::mem::replace(region, copy));
        self.is_detached.store(true, SeqCst);
        drop(original);
        true
    }

    /// Gives the memory back to the program: waits for any lane that is copying, and keeps the others away.
    pub fn revoke(&self) {
        self.is_revoked.store(true, SeqCst);
        let region = self.region.write().take();
        drop(region);
    }
}
