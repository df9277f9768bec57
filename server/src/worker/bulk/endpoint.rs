//! The chunks that have been received, those that wait for a lane, and those that the client has not confirmed.
//!
//! A read's chunk keeps its slot until the client confirms it, in a `Chunk`'s `landed` list or in a lane's receipt,
//! however long that takes. Until then it can be sent again. On the wire, a slot's generation is called `turn`.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use bytes::Bytes;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::content::ContentHash;
use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::link::lane::{self, Encoder, Endpoint, Throughput};
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::raw::{RawBytesMut, Sink};
use telecl_proto::shared::{Arena, Flow};
use telecl_proto::slots::{Seen, Sent};
use telecl_proto::v1::{Chunk, Id, Missing};

use super::outgoing::{QueuedPiece, ReadInfo, Taken};
use super::sent_chunk::SentChunk;
use crate::driver::{HostMemory, Pool, Slot};

/// A chunk from the client, whose data is in staging memory.
pub struct ReceivedChunk {
    pub header: Chunk,
    pub len: usize,
    pub memory: HostMemory,
}

/// Where the data of earlier uploads is kept. It may forget anything at any time.
pub trait ContentCache: Send + Sync {
    /// Gives only data that has this hash.
    fn get(&self, hash: &ContentHash) -> Option<Bytes>;
    fn put(&self, hash: ContentHash, data: Bytes);
}

/// How much of the pool a read may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// All that the read waits for has finished, so it may have any slot.
    Due,
    /// The read may yet wait behind a long kernel, so it must leave half of the slots free.
    Ahead,
}

pub struct Bulk {
    executor: Waker,
    wake_lanes: Box<dyn Fn(usize) + Send + Sync>,
    /// The shared memory that holds the pools, if the client is on this machine.
    pub arena: Option<Arc<Arena>>,
    /// Whether the client has mapped the arena too, so that a chunk need only name its slot.
    pub is_shared: AtomicBool,
    uploads: Arc<Pool>,
    downloads: Arc<Pool>,
    inbox: Mutex<Inbox>,
    outbox: Mutex<VecDeque<QueuedPiece>>,
    sent: Mutex<Sent<Arc<SentChunk>>>,
    throughput: Throughput,
    pub cache: Option<Arc<dyn ContentCache>>,
    /// How the client has broken the protocol on a lane, so that a write can never finish.
    fault: OnceLock<String>,
}

#[derive(Default)]
struct Inbox {
    seen: Seen,
    /// The chunks of each write. They may arrive before the write's command does.
    received: FxHashMap<Id, Vec<ReceivedChunk>>,
    /// Writes that failed while their chunks were still coming.
    abandoned: FxHashSet<Id>,
    /// By slot, the chunks whose data the cache lacks, until the client is told.
    missing: BTreeMap<u32, u64>,
}

impl Bulk {
    /// `wake_lanes` is called with the number of lanes that could now send a chunk.
    pub fn new(
        executor: Waker,
        wake_lanes: impl Fn(usize) + Send + Sync + 'static,
        arena: Option<Arc<Arena>>,
    ) -> io::Result<Self> {
        Ok(Self {
            executor,
            wake_lanes: Box::new(wake_lanes),
            uploads: Pool::new(arena.as_ref(), Flow::ToServer)?,
            downloads: Pool::new(arena.as_ref(), Flow::ToClient)?,
            arena,
            is_shared: false.into(),
            inbox: Mutex::default(),
            outbox: Mutex::default(),
            sent: Mutex::default(),
            throughput: Throughput::default(),
            cache: None,
            fault: OnceLock::new(),
        })
    }

    pub fn with_cache(self, cache: impl ContentCache + 'static) -> Self {
        Self { cache: Some(Arc::new(cache)), ..self }
    }

    pub fn pools(&self) -> [&Arc<Pool>; 2] {
        [&self.uploads, &self.downloads]
    }

    /// The chunks that the client must send again, with their data.
    pub fn take_missing(&self) -> impl Iterator<Item = Missing> + use<> {
        std::mem::take(&mut self.inbox.lock().missing).into_iter().map(|(slot, turn)| Missing { slot, turn })
    }

    /// Fails once the client has sent a chunk that cannot be used. That ends the session.
    pub fn check(&self) -> anyhow::Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(anyhow::anyhow!("{fault}")))
    }

    /// Has all unconfirmed chunks sent again. This is for a lane that has broken and will not repeat what it lost.
    pub fn repeat_unconfirmed(&self) {
        self.sent.lock().repeat_all();
        (self.wake_lanes)(usize::MAX);
    }

    /// Makes chunks of the pieces that wait for a lane, as if a lane had sent them and then broken.
    pub fn pack_queued(&self) {
        while self.pack_next().is_some() {}
    }

    /// The encoded chunks that the client has not confirmed.
    pub fn unconfirmed(&self) -> Vec<Bytes> {
        let kept: Vec<_> = self.sent.lock().kept().cloned().collect();
        kept.iter().map(|chunk| chunk.to_message()).collect()
    }

    /// Takes the next piece that waits for a lane, and returns its chunk if it needs one.
    fn pack_next(&self) -> Option<Option<Arc<SentChunk>>> {
        let QueuedPiece { read, bytes, slot } = self.outbox.lock().pop_front()?;
        let chunk = self.pack(&read, bytes, slot);
        // The read is gone only if the session is ending.
        let _ = read.taken.send(if chunk.is_some() { Taken::AsChunk } else { Taken::Unchanged });
        self.executor.wake_by_ref();
        Some(chunk)
    }

    pub fn take_received(&self, transfer: Id) -> Vec<ReceivedChunk> {
        self.inbox.lock().received.remove(&transfer).unwrap_or_default()
    }

    /// The slots of uploaded chunks that the device has finished with, which are the client's again.
    pub fn take_freed(&self) -> Vec<u32> {
        self.uploads.take_freed()
    }

    /// Whether at least half of the slots for uploads are in use.
    pub fn is_crowded(&self) -> bool {
        self.uploads.free_slots() <= SLOTS / 2
    }

    /// Drops a failed write's chunks, those still to come included.
    pub fn abandon(&self, transfer: Id) {
        let mut inbox = self.inbox.lock();
        inbox.received.remove(&transfer);
        // Chunks of a write that is forgotten here would keep their slots, which harms only the same client.
        if inbox.abandoned.len() >= 1 << 20 {
            inbox.abandoned.clear();
        }
        inbox.abandoned.insert(transfer);
    }

    pub fn download_slot(&self, priority: Priority) -> Option<Slot> {
        self.downloads.take(if priority == Priority::Due { 0 } else { SLOTS / 2 })
    }

    /// Room for the worker's own transfer of up to a chunk. Pinned memory is faster for a GPU and does not block, but such
    /// transfers must leave slots for large reads.
    pub fn room(&self, is_gpu: bool, len: usize) -> HostMemory {
        let slot = is_gpu.then(|| self.download_slot(Priority::Ahead)).flatten();
        slot.map_or_else(|| HostMemory::Heap(vec![0; len]), HostMemory::Staged)
    }

    pub fn send(&self, piece: QueuedPiece) {
        self.outbox.lock().push_back(piece);
        (self.wake_lanes)(1);
    }

    /// The chunk for a piece, unless the client has all of it already. A read of coarse-grained SVM has a `diff`, which
    /// picks out the pages that differ from the client's copy.
    fn pack(&self, read: &ReadInfo, bytes: Range<usize>, mut slot: Slot) -> Option<Arc<SentChunk>> {
        let (offset, len) = (bytes.start, bytes.len());
        let changes = read.diff.as_ref().map(|diff| diff.changes_in(offset, slot.bytes().slice(0..len)));
        let runs = changes.as_deref().map(runs::encode).unwrap_or_default();
        let mut parts = changes.unwrap_or_else(|| Vec::from_iter(Some(0..len)));
        if parts.is_empty() {
            return None;
        }
        let in_slot = self.is_shared.load(SeqCst).then(|| runs::bytes(&parts) as u32);
        let mut header =
            Chunk { transfer: Some(read.transfer), offset: offset as u64, runs, in_slot, ..Chunk::default() };
        if in_slot.is_some() {
            close_gaps(slot.bytes_mut(), std::mem::take(&mut parts));
        }
        let mut chunk = None;
        self.sent.lock().add(slot.index(), &mut header, |header| {
            chunk.insert(Arc::new(SentChunk::new(header.clone(), parts, slot))).clone()
        });
        chunk
    }

    /// Caches the data of a chunk that has a hash, or gives it the data that it lacks. Returns whether it has its data.
    fn consult_cache(&self, chunk: &mut Chunk) -> io::Result<bool> {
        if chunk.content_hash.is_empty() {
            return Ok(true);
        }
        let hash =
            ContentHash::try_from(&chunk.content_hash[..]).ok().filter(|_| (chunk.slot as usize) < SLOTS);
        let hash = hash.ok_or_else(|| io::Error::other("a chunk has a malformed hash or slot"))?;
        if !chunk.data.is_empty() {
            self.cache.iter().for_each(|cache| cache.put(hash, chunk.data.clone()));
        } else if let Some(data) = self.cache.as_ref().and_then(|cache| cache.get(&hash)) {
            chunk.data = data;
        } else {
            // A lane that was slow may bring a slot's earlier generation after its latest.
            let missing = &mut self.inbox.lock().missing;
            missing.entry(chunk.slot).and_modify(|turn| *turn = chunk.turn.max(*turn)).or_insert(chunk.turn);
        }
        Ok(!chunk.data.is_empty())
    }

    /// Puts a write's chunk in its slot, unless it has come before.
    fn stage(&self, transfer: Id, mut header: Chunk) -> io::Result<()> {
        lane::expand(&mut header)?;
        if !self.consult_cache(&mut header)? || !self.inbox.lock().seen.is_new(&header)? {
            return Ok(());
        }
        let data = std::mem::take(&mut header.data);
        let len = header.in_slot.map_or(data.len(), |len| len as usize);
        let slot = self.uploads.take_at(header.slot as usize).filter(|_| len.max(data.len()) <= CHUNK_BYTES);
        let mut slot = slot.ok_or_else(|| io::Error::other("a chunk is too large, or its slot is in use"))?;
        slot.bytes_mut().append(data[..].into());
        let mut inbox = self.inbox.lock();
        if !inbox.abandoned.contains(&transfer) {
            let chunk = ReceivedChunk { header, len, memory: HostMemory::Staged(slot) };
            inbox.received.entry(transfer).or_default().push(chunk);
        }
        Ok(())
    }
}

/// Packs a chunk's parts at the start of its slot, where the client finds them.
fn close_gaps(slot: RawBytesMut, parts: Runs) {
    let mut end = 0;
    for part in parts {
        if part.start != end {
            slot.slice(end..end + part.len()).copy_from(slot.as_bytes().slice(part.clone()));
        }
        end += part.len();
    }
}

impl Endpoint for Bulk {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        let mut next = self.sent.lock().next_repeat().cloned();
        while next.is_none() {
            next = self.pack_next()?;
        }
        let chunk = next?;
        let compresses = chunk.data_bytes > 0 && self.throughput.should_compress(chunk.data_bytes);
        Some(if compresses { chunk.compress(encoder) } else { chunk.encode(encoder) })
    }

    fn chunk_again(&self, slot: usize, generation: u64, encoder: &mut Encoder) -> Option<Bytes> {
        let chunk = self.sent.lock().get(slot, generation).cloned();
        Some(chunk?.encode(encoder))
    }

    fn received(&self) -> Vec<u64> {
        self.inbox.lock().seen.generations()
    }

    fn confirm(&self, generations: &[u64]) {
        for (slot, &generation) in generations.iter().enumerate() {
            self.sent.lock().release(slot, Some(generation));
        }
    }

    fn throughput(&self) -> Option<&Throughput> {
        Some(&self.throughput)
    }

    fn deliver(&self, chunk: Chunk) -> io::Result<()> {
        // Each pair is the slot and generation of a chunk that the client has finished with.
        for pair in chunk.landed.chunks_exact(2) {
            self.sent.lock().release(pair[0] as usize, Some(pair[1]));
        }
        let staged = chunk.transfer.map_or(Ok(()), |transfer| self.stage(transfer, chunk));
        let staged = staged.inspect_err(|error| _ = self.fault.set(error.to_string()));
        self.executor.wake_by_ref();
        staged
    }
}
