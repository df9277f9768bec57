//! A large read on its way from the staging slots to the lanes.

use std::ops::Range;
use std::sync::{Arc, mpsc};

use telecl_proto::mirror::PageDiff;
use telecl_proto::v1::Id;

use crate::driver::Slot;

/// What a lane tells a read when it has dealt with one of its pieces.
pub(super) enum Taken {
    AsChunk,
    /// The client already has all of the piece.
    Unchanged,
}

/// What the lanes need to know of a read.
pub(super) struct ReadInfo {
    pub transfer: Id,
    /// A sparse read has a diff. The lanes apply it, so that they share that work.
    pub diff: Option<PageDiff>,
    pub taken: mpsc::Sender<Taken>,
}

/// A piece of a read that waits in a slot for a lane.
pub struct QueuedPiece {
    pub(super) read: Arc<ReadInfo>,
    /// Where the piece lies in the whole read.
    pub(super) bytes: Range<usize>,
    pub(super) slot: Slot,
}

/// The schedule's side of a read.
pub struct OutgoingRead {
    info: Arc<ReadInfo>,
    taken: mpsc::Receiver<Taken>,
    /// How many of its pieces no lane has reported on yet.
    queued: usize,
    chunks: u64,
}

impl OutgoingRead {
    pub fn new(transfer: Id, diff: Option<PageDiff>) -> Self {
        let (sender, taken) = mpsc::channel();
        Self { info: Arc::new(ReadInfo { transfer, diff, taken: sender }), taken, queued: 0, chunks: 0 }
    }

    pub fn diff(&self) -> Option<&PageDiff> {
        self.info.diff.as_ref()
    }

    /// Counts one more piece, which the caller gives to the lanes.
    pub fn piece(&mut self, bytes: Range<usize>, slot: Slot) -> QueuedPiece {
        self.queued += 1;
        QueuedPiece { read: self.info.clone(), bytes, slot }
    }

    /// Takes the lanes' reports, and returns whether they have dealt with every piece so far.
    pub fn is_sent(&mut self) -> bool {
        for taken in self.taken.try_iter() {
            self.queued -= 1;
            self.chunks += u64::from(matches!(taken, Taken::AsChunk));
        }
        self.queued == 0
    }

    /// How many chunks it has taken, as of the last `is_sent`.
    pub fn chunks(&self) -> u64 {
        self.chunks
    }
}
