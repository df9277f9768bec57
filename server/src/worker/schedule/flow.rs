//! Transfers in chunks: giving the driver each chunk as it arrives, and reading ahead of the lanes.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::Piece;
use telecl_proto::mirror::{Sieve, runs};
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, ensure};

use super::Mirror;
use crate::driver::{Host, Location, Order, Queue, Transfer};
use crate::worker::bulk::{Arrived, Bulk, Outflow};

/// The chunks that one read keeps in the driver, so that one behind a long kernel leaves slots for others.
pub const READ_AHEAD: usize = 16;

/// A write in chunks.
pub struct Upload {
    pub to: Location,
    pub is_sparse: bool,
    pub mirror: Option<Mirror>,
    /// Bytes, or for a sparse write chunks.
    submitted: usize,
    /// Likewise. A sparse write learns it from one of its chunks.
    expected: Option<usize>,
}

impl Upload {
    pub fn new(to: Location, is_sparse: bool, mirror: Option<Mirror>) -> Self {
        Self { expected: (!is_sparse).then(|| to.extent().bytes()), to, is_sparse, mirror, submitted: 0 }
    }

    pub(super) fn is_submitted(&self) -> bool {
        self.expected.is_some_and(|expected| self.submitted >= expected)
    }

    pub(super) fn write(&mut self, queue: &Queue, chunk: Arrived, order: &Order) -> ClResult<Transfer> {
        let Arrived { header, len, host } = chunk;
        let (offset, extent) = (header.offset as usize, self.to.extent());
        if !self.is_sparse {
            let piece = extent.piece_at(offset).filter(|piece| piece.extent.bytes() == len);
            self.submitted += len;
            return queue.write(&self.to.part(piece.ok_or(CL_INVALID_VALUE)?)?, host, order);
        }
        let runs = runs::decode(&header.runs, offset, extent.bytes(), len)?;
        self.submitted += 1;
        self.expected = self.expected.or((header.count > 0).then_some(header.count as usize));
        self.mirror.iter().for_each(|mirror| mirror.record(&runs, &host));
        queue.write_runs(&self.to, &runs, host, order)
    }
}

/// A read in chunks.
pub struct Download {
    pub from: Location,
    pub mirror: Option<Mirror>,
    /// Set once it has begun.
    outflow: Option<Arc<Outflow>>,
    /// Where the part that the driver has not been given starts.
    offset: usize,
}

impl Download {
    pub fn new(from: Location, mirror: Option<Mirror>) -> Self {
        Self { from, mirror, outflow: None, offset: 0 }
    }

    /// Whether it can tell what to read only once the commands before it have ended.
    pub(super) fn must_wait(&self) -> bool {
        self.outflow.is_none() && self.mirror.as_ref().is_some_and(|mirror| mirror.digests.is_watched())
    }

    /// The next piece and its offset, or `None` if the driver has them all.
    pub(super) fn next_piece(&mut self, transfer: Id) -> Option<(usize, Piece)> {
        let sieve = || self.mirror.as_ref().map(Mirror::sieve);
        let (outflow, extent) =
            (self.outflow.get_or_insert_with(|| Outflow::new(transfer, sieve())), self.from.extent());
        match &outflow.sieve {
            Some(sieve) => {
                sieve.piece_from(self.offset).and_then(|bytes| Some((bytes.start, extent.slice(bytes).ok()?)))
            }
            None => Some((self.offset, extent.piece_at(self.offset)?)),
        }
    }

    pub(super) fn read(
        &mut self,
        queue: &Queue,
        (offset, piece): (usize, Piece),
        host: Host,
        order: &Order,
    ) -> ClResult<Transfer> {
        ensure(offset >= self.offset, CL_INVALID_VALUE)?;
        self.offset = offset + piece.extent.bytes();
        queue.read(&self.from.part(piece)?, host, order)
    }

    pub(super) fn send(&self, bulk: &Bulk, offset: usize, len: usize, host: Host) {
        if let (Some(outflow), Host::Staged(slot)) = (&self.outflow, host) {
            bulk.send(outflow.clone(), offset, len, slot);
        }
    }

    /// Whether no chunk of it is waiting for a lane.
    pub(super) fn has_left(&self) -> bool {
        self.outflow.as_ref().is_none_or(|outflow| Arc::strong_count(outflow) == 1)
    }

    /// Notes that it has succeeded, and returns how many chunks it took.
    pub(super) fn complete(&self) -> u64 {
        let Some(outflow) = &self.outflow else { return 0 };
        outflow.sieve.iter().for_each(Sieve::commit);
        outflow.sieve.iter().for_each(Sieve::acquit);
        outflow.chunks()
    }
}
