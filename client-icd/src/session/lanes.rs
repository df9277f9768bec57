//! The client's end of the lanes: chunks on their way between the wire and the program's memory.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Once};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use telecl_proto::extent::Extent;
use telecl_proto::limits::{CHUNK_BYTES, CHUNK_CREDITS, INLINE_BYTES, useful_lanes};
use telecl_proto::link::lane::{self, Bells, Encoder, Endpoint};
use telecl_proto::link::{Kind, Link};
use telecl_proto::v1::{Chunk, Id};

use super::{Payload, Session};
use crate::guest;
use crate::host::HostRegion;
use crate::transport::Worker;

#[derive(PartialEq)]
enum Direction {
    Read,
    Write,
    Deferred,
}

/// A command's claim on host memory.
pub(super) struct Transfer {
    id: Id,
    direction: Direction,
    extent: Extent,
    addresses: Range<usize>,
    /// `None` once the command has ended, and the memory is the program's again.
    region: RwLock<Option<HostRegion>>,
    landed: AtomicUsize,
}

impl Transfer {
    pub fn new(id: Id, payload: Payload) -> Arc<Self> {
        let (direction, region) = match payload {
            Payload::Read(region) => (Direction::Read, region),
            Payload::Write(region) => (Direction::Write, region),
            Payload::Deferred(region) => (Direction::Deferred, region),
        };
        Arc::new(Self {
            id,
            direction,
            extent: region.extent(),
            addresses: region.addresses(),
            region: Some(region).into(),
            landed: 0.into(),
        })
    }

    pub fn written_addresses(&self) -> Option<Range<usize>> {
        (self.direction == Direction::Read).then(|| self.addresses.clone())
    }

    pub fn is_small_read(&self) -> bool {
        self.direction == Direction::Read && self.extent.bytes() <= INLINE_BYTES
    }

    pub fn is_chunked(&self) -> bool {
        !self.is_small_read()
    }

    pub fn is_deferred(&self) -> bool {
        self.direction == Direction::Deferred
    }

    pub fn leaves_at_once(&self) -> bool {
        self.direction == Direction::Write
    }

    pub fn awaits_chunks(&self) -> bool {
        self.direction == Direction::Read
            && self.is_chunked()
            && self.landed.load(SeqCst) < self.extent.bytes()
    }

    /// Puts bytes from the server in place, if they are exactly a piece of this read.
    pub fn land(&self, offset: usize, data: &[u8]) -> io::Result<()> {
        let piece = self
            .extent
            .piece_at(offset)
            .filter(|piece| self.direction == Direction::Read && piece.extent.bytes() == data.len());
        let piece = piece.ok_or_else(|| io::Error::other("the server sent bytes that were not asked for"))?;
        if let Some(region) = &*self.region.read() {
            region.scatter(piece, data);
        }
        self.landed.fetch_add(data.len(), SeqCst);
        Ok(())
    }

    /// Waits for any lane that is copying, and keeps the others away.
    pub fn revoke(&self) {
        let region = self.region.write().take();
        drop(region);
    }
}

pub(super) struct Lanes {
    worker: Worker,
    opened: Once,
    bells: Bells,
    links: Mutex<Vec<Arc<Link>>>,
    uploads: Mutex<Uploads>,
}

struct Uploads {
    /// Strictly in order, so that the command that the server can run first is never short of credit.
    /// Each has the offset of its next chunk.
    queue: VecDeque<(Arc<Transfer>, usize)>,
    credit: u32,
}

impl Lanes {
    pub fn new(worker: Worker) -> Self {
        let uploads = Uploads { queue: VecDeque::new(), credit: CHUNK_CREDITS }.into();
        Self { worker, opened: Once::new(), bells: Bells::default(), links: Mutex::default(), uploads }
    }

    pub fn upload(&self, transfer: Arc<Transfer>) {
        let chunks = transfer.extent.bytes().div_ceil(CHUNK_BYTES);
        self.uploads.lock().queue.push_back((transfer, 0));
        self.bells.ring(chunks);
    }

    pub fn add_credit(&self, chunks: u32) {
        let mut uploads = self.uploads.lock();
        let was_short = uploads.credit == 0 && !uploads.queue.is_empty();
        uploads.credit = uploads.credit.saturating_add(chunks);
        drop(uploads);
        if was_short {
            self.bells.ring(usize::MAX);
        }
    }

    pub fn close(&self) {
        self.links.lock().drain(..).for_each(|link| link.socket().shut_down());
    }
}

impl Session {
    /// Starts connecting the lanes, the first time. It does not wait for them.
    pub fn open_lanes(self: &Arc<Self>) {
        self.lanes.opened.call_once(|| {
            for _ in 0..useful_lanes().min(self.lanes.worker.lanes) {
                let session = self.clone();
                if let Err(error) = guest::spawn("lane", move || session.run_lane()) {
                    guest::warn(format_args!("cannot start a thread for transfers: {error}"));
                    // The caller may hold locks, so the loss is left to whoever reads next.
                    self.link.socket().shut_down();
                }
            }
        });
    }

    fn run_lane(&self) {
        let Err(error) = self.lanes.worker.connect(Kind::Lane).and_then(|(link, _parent_only)| {
            let link = Arc::new(link);
            self.lanes.links.lock().push(link.clone());
            lane::run(&link, &self.lanes.bells, self)
        });
        // The server may have said why.
        self.receive();
        self.lose(error);
    }
}

impl Endpoint for Session {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        loop {
            let mut uploads = self.lanes.uploads.lock();
            let has_credit = uploads.credit > 0;
            let (transfer, next) = uploads.queue.front_mut().filter(|_| has_credit)?;
            let (transfer, offset) = (transfer.clone(), *next);
            let region = transfer.region.read();
            let Some((piece, region)) = transfer.extent.piece_at(offset).zip(region.as_ref()) else {
                uploads.queue.pop_front();
                continue;
            };
            *next += piece.extent.bytes();
            uploads.credit -= 1;
            drop(uploads);
            return Some(
                encoder.chunk(transfer.id, offset, piece.extent.bytes(), |out| region.gather(piece, out)),
            );
        }
    }

    fn deliver(&self, chunk: Chunk) -> io::Result<()> {
        // A read that has failed may still have chunks on their way.
        let Some(read) = self.ledger.lock().get(chunk.transfer).and_then(|pending| pending.transfer.clone())
        else {
            return Ok(());
        };
        read.land(chunk.offset as usize, &chunk.data)?;
        if !read.awaits_chunks() {
            self.resume_progress();
        }
        Ok(())
    }
}
