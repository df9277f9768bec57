//! Transfers in chunks. A write gives the driver each chunk as it arrives, and a read keeps ahead of the lanes.

use std::ops::Range;

use opencl_sys::CL_INVALID_VALUE;
use telecl_proto::extent::Piece;
use telecl_proto::mirror::{PageDiff, runs};
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, ensure};

use super::driver::{DriverLocation, DriverQueue};
use super::mirror::Mirror;
use super::rules::Start;
use crate::driver::{EventArgs, HostMemory};
use crate::worker::bulk::{Bulk, OutgoingRead, ReceivedChunk};

/// A write in chunks.
pub struct Upload<L> {
    pub(super) to: L,
    pub(super) start: Start,
    pub(super) mirror: Option<Mirror>,
    progress: Progress,
}

/// How much of a write the driver has been given.
enum Progress {
    Dense {
        bytes: usize,
    },
    /// One of a sparse write's chunks says how many there are in all.
    Sparse {
        chunks: usize,
        expected: Option<usize>,
    },
}

impl<L: DriverLocation> Upload<L> {
    /// A write of every byte of its location.
    pub fn dense(to: L, start: Start) -> Self {
        Self { to, start, mirror: None, progress: Progress::Dense { bytes: 0 } }
    }

    /// A write of only those runs that its chunks name.
    pub fn sparse(to: L, mirror: Option<Mirror>, start: Start) -> Self {
        Self { to, start, mirror, progress: Progress::Sparse { chunks: 0, expected: None } }
    }

    pub(super) fn is_submitted(&self) -> bool {
        match self.progress {
            Progress::Dense { bytes } => bytes >= self.to.extent().bytes(),
            Progress::Sparse { chunks, expected } => expected.is_some_and(|expected| chunks >= expected),
        }
    }

    pub(super) fn write<Q: DriverQueue<Location = L>>(
        &mut self,
        queue: &Q,
        chunk: ReceivedChunk,
        args: EventArgs<Q::Event>,
    ) -> ClResult<Q::Transfer> {
        let ReceivedChunk { header, len, memory } = chunk;
        let (offset, extent) = (header.offset as usize, self.to.extent());
        match &mut self.progress {
            Progress::Dense { bytes } => {
                let piece = extent.piece_at(offset).filter(|piece| piece.extent.bytes() == len);
                let piece = piece.or_else(|| extent.slice(offset..offset.checked_add(len)?).ok());
                *bytes += len;
                queue.write(&self.to.part(piece.ok_or(CL_INVALID_VALUE)?)?, None, memory, args)
            }
            Progress::Sparse { chunks, expected } => {
                let runs = runs::decode(&header.runs, offset, extent.bytes(), len)?;
                *chunks += 1;
                *expected = expected.or((header.count > 0).then_some(header.count as usize));
                self.mirror.iter().for_each(|mirror| mirror.record(&runs, memory.bytes()));
                queue.write(&self.to, Some(&runs), memory, args)
            }
        }
    }
}

/// A read in chunks. With a mirror, it sends only what the client's copy lacks.
pub struct Download<L> {
    pub(super) from: L,
    pub(super) start: Start,
    pub(super) mirror: Option<Mirror>,
    /// This is set when the first piece is asked for.
    outgoing: Option<OutgoingRead>,
    /// Where the bytes start that the driver has not yet been asked for.
    offset: usize,
}

impl<L: DriverLocation> Download<L> {
    pub fn new(from: L, mirror: Option<Mirror>, start: Start) -> Self {
        Self { from, start, mirror, outgoing: None, offset: 0 }
    }

    /// Whether it has yet to list the written pages, which it can do only once earlier commands have finished.
    pub(super) fn lacks_page_list(&self) -> bool {
        self.outgoing.is_none() && self.mirror.as_ref().is_some_and(|mirror| mirror.digests.is_watched())
    }

    /// The next piece and its offset, or `None` if the driver has them all.
    pub(super) fn next_piece(&mut self, transfer: Id) -> Option<(usize, Piece)> {
        let diff = || self.mirror.as_ref().map(Mirror::diff);
        let outgoing = self.outgoing.get_or_insert_with(|| OutgoingRead::new(transfer, diff()));
        let extent = self.from.extent();
        match outgoing.diff() {
            Some(diff) => {
                diff.piece_from(self.offset).and_then(|bytes| Some((bytes.start, extent.slice(bytes).ok()?)))
            }
            None => Some((self.offset, extent.piece_at(self.offset)?)),
        }
    }

    pub(super) fn read<Q: DriverQueue<Location = L>>(
        &mut self,
        queue: &Q,
        (offset, piece): (usize, Piece),
        to: HostMemory,
        args: EventArgs<Q::Event>,
    ) -> ClResult<Q::Transfer> {
        ensure(offset >= self.offset, CL_INVALID_VALUE)?;
        self.offset = offset + piece.extent.bytes();
        queue.read(&self.from.part(piece)?, to, args)
    }

    /// Gives the lanes a piece that the driver has read.
    pub(super) fn send(&mut self, bulk: &Bulk, bytes: Range<usize>, memory: HostMemory) {
        if let (Some(outgoing), HostMemory::Staged(slot)) = (&mut self.outgoing, memory) {
            bulk.send(outgoing.piece(bytes, slot));
        }
    }

    /// Whether none of its pieces is waiting for a lane.
    pub(super) fn is_sent(&mut self) -> bool {
        self.outgoing.as_mut().is_none_or(OutgoingRead::is_sent)
    }

    /// Notes that it has succeeded, and returns how many chunks it took.
    pub(super) fn complete(&self) -> u64 {
        let Some(outgoing) = &self.outgoing else { return 0 };
        outgoing.diff().into_iter().for_each(PageDiff::commit);
        outgoing.diff().into_iter().for_each(PageDiff::mark_clean);
        outgoing.chunks()
    }
}
