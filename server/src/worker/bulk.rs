//! The worker's end of the lanes: chunks on their way between the wire and the staging pools.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::link::lane::{Encoder, Endpoint, Lane, Wakers};
use telecl_proto::link::{Link, Waker};
use telecl_proto::mirror::Sieve;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::shared::{Arena, Flow};
use telecl_proto::slots::{Seen, Sent};
use telecl_proto::v1::{Chunk, Id};

use crate::driver::{Host, Pool, Slot};

/// A chunk from the client, whose data is in staging memory.
pub struct Arrived {
    pub header: Chunk,
    pub len: usize,
    pub host: Host,
}

/// One read on its way out. Each piece that waits for a lane holds it, so the count tells when all have left.
pub struct Outflow {
    transfer: Id,
    /// For a sparse read. The lanes apply it, so that they share the work.
    pub sieve: Option<Sieve>,
    chunks: AtomicU64,
}

impl Outflow {
    pub fn new(transfer: Id, sieve: Option<Sieve>) -> Arc<Self> {
        Arc::new(Self { transfer, sieve, chunks: 0.into() })
    }

    pub fn chunks(&self) -> u64 {
        self.chunks.load(SeqCst)
    }
}

/// A piece of a read, in staging memory.
struct Leaving {
    outflow: Arc<Outflow>,
    offset: usize,
    len: usize,
    slot: Slot,
}

/// A chunk that the client has not confirmed: its header, and these parts of its slot.
struct Left {
    header: Chunk,
    parts: Runs,
    slot: Slot,
}

impl Left {
    fn encode(&self, encoder: &mut Encoder) -> Bytes {
        let Self { header, parts, slot } = self;
        let fill =
            |out: &mut BytesMut| parts.iter().for_each(|part| out.extend_from_slice(&slot[part.clone()]));
        encoder.chunk(header, runs::bytes(parts), fill)
    }
}

pub struct Bulk {
    executor: &'static Waker,
    lanes: Wakers,
    /// Where the pools are, for a client on this machine.
    pub arena: Option<Arc<Arena>>,
    /// Whether the client has it too, so that chunks need no data.
    pub is_shared: AtomicBool,
    uploads: &'static Pool,
    downloads: &'static Pool,
    inbox: Mutex<Inbox>,
    outbox: Mutex<VecDeque<Leaving>>,
    sent: Mutex<Sent<Arc<Left>>>,
}

#[derive(Default)]
struct Inbox {
    seen: Seen,
    /// A chunk may arrive before the command that explains it.
    arrived: FxHashMap<Id, Vec<Arrived>>,
    /// Writes that failed while their chunks were still coming.
    abandoned: FxHashSet<Id>,
}

impl Bulk {
    pub fn new(executor: &'static Waker, arena: Option<Arc<Arena>>) -> io::Result<Self> {
        Ok(Self {
            executor,
            lanes: Wakers::default(),
            uploads: Pool::new(arena.as_ref(), Flow::ToServer)?,
            downloads: Pool::new(arena.as_ref(), Flow::ToClient)?,
            arena,
            is_shared: false.into(),
            inbox: Mutex::default(),
            outbox: Mutex::default(),
            sent: Mutex::default(),
        })
    }

    /// Runs one lane on this thread, until it breaks.
    pub fn serve(&self, lane: &mut Lane, link: &Link) {
        let Err(error) = lane.serve(link, &self.lanes, self, None);
        if error.kind() != io::ErrorKind::ConnectionAborted {
            eprintln!("closed a lane: {error}");
        }
        if !lane.resumes() {
            self.sent.lock().repeat_all();
            self.lanes.wake(usize::MAX);
        }
    }

    pub fn take_arrived(&self, transfer: Id) -> Vec<Arrived> {
        self.inbox.lock().arrived.remove(&transfer).unwrap_or_default()
    }

    /// The slots of uploaded chunks that the device has finished with, which are the client's again.
    pub fn take_freed(&self) -> Vec<u32> {
        self.uploads.take_freed()
    }

    pub fn is_crowded(&self) -> bool {
        self.uploads.free_slots() <= SLOTS / 2
    }

    /// Drops a failed write's chunks, those still to come included.
    pub fn abandon(&self, transfer: Id) {
        let mut inbox = self.inbox.lock();
        inbox.arrived.remove(&transfer);
        // Chunks of one that is forgotten would only keep their slots from the same client.
        if inbox.abandoned.len() >= 1 << 20 {
            inbox.abandoned.clear();
        }
        inbox.abandoned.insert(transfer);
    }

    /// A read that `is_due` may have any slot. Others leave half, since they may wait behind a long kernel.
    pub fn download_slot(&self, is_due: bool) -> Option<Slot> {
        self.downloads.take(if is_due { 0 } else { SLOTS / 2 })
    }

    pub fn send(&self, outflow: Arc<Outflow>, offset: usize, len: usize, slot: Slot) {
        self.outbox.lock().push_back(Leaving { outflow, offset, len, slot });
        self.lanes.wake(1);
    }

    /// The chunk for a piece, unless the client has all of it already.
    fn pack(&self, Leaving { outflow, offset, len, slot }: Leaving) -> Option<Arc<Left>> {
        let changes = outflow.sieve.as_ref().map(|sieve| sieve.changes(offset, &slot[..len]));
        let runs = changes.as_deref().map(runs::encode).unwrap_or_default();
        let parts = changes.unwrap_or_else(|| Vec::from_iter(Some(0..len)));
        if parts.is_empty() {
            return None;
        }
        let in_slot = self.is_shared.load(SeqCst).then(|| runs::bytes(&parts) as u32);
        let mut header = Chunk {
            transfer: Some(outflow.transfer),
            offset: offset as u64,
            runs,
            in_slot,
            ..Chunk::default()
        };
        outflow.chunks.fetch_add(1, SeqCst);
        let (mut slot, mut left) = (slot, None);
        let parts = if in_slot.is_some() { close_gaps(&mut slot, parts) } else { parts };
        self.sent.lock().add(slot.index(), &mut header, |header| {
            left.insert(Arc::new(Left { header: header.clone(), parts, slot })).clone()
        });
        left
    }
}

/// Packs a chunk's parts at the start of its slot, and leaves none to be sent.
fn close_gaps(slot: &mut [u8], parts: Runs) -> Runs {
    let mut end = 0;
    for part in parts {
        if part.start != end {
            slot.copy_within(part.clone(), end);
        }
        end += part.len();
    }
    Runs::new()
}

impl Endpoint for Bulk {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        let mut next = self.sent.lock().next_repeat().cloned();
        while next.is_none() {
            let leaving = self.outbox.lock().pop_front()?;
            next = self.pack(leaving);
            self.executor.wake();
        }
        Some(next?.encode(encoder))
    }

    fn chunk_again(&self, slot: usize, turn: u64, encoder: &mut Encoder) -> Option<Bytes> {
        let left = self.sent.lock().get(slot, turn).cloned();
        Some(left?.encode(encoder))
    }

    fn received(&self) -> Vec<u64> {
        self.inbox.lock().seen.turns()
    }

    fn confirm(&self, turns: &[u64]) {
        for (slot, &turn) in turns.iter().enumerate() {
            self.sent.lock().release(slot, Some(turn));
        }
    }

    fn deliver(&self, mut header: Chunk) -> io::Result<()> {
        for pair in header.landed.chunks_exact(2) {
            self.sent.lock().release(pair[0] as usize, Some(pair[1]));
        }
        if let Some(transfer) = header.transfer
            && self.inbox.lock().seen.is_new(&header)?
        {
            let data = std::mem::take(&mut header.data);
            let len = header.in_slot.map_or(data.len(), |len| len as usize);
            let slot =
                self.uploads.take_at(header.slot as usize).filter(|_| len.max(data.len()) <= CHUNK_BYTES);
            let mut slot =
                slot.ok_or_else(|| io::Error::other("a chunk is too large, or its slot is in use"))?;
            slot[..data.len()].copy_from_slice(&data);
            let mut inbox = self.inbox.lock();
            if !inbox.abandoned.contains(&transfer) {
                inbox.arrived.entry(transfer).or_default().push(Arrived {
                    header,
                    len,
                    host: Host::Staged(slot),
                });
            }
        }
        self.executor.wake();
        Ok(())
    }
}
