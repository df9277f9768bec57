//! Reads memory from the device in pieces, and keeps those that differ from what the replica has.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use opencl_sys::CL_DEVICE_IMAGE_SUPPORT;
use rustc_hash::FxHashMap;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, check};

use super::digester::{Digester, LAUNCH_PIECES};
use super::plan::Replica;
use crate::driver::{EventArgs, HostMemory, Queue, Transfer};
use crate::worker::bulk::Bulk;
use crate::worker::digest::{self, BLANK, Digest, digest};
use crate::worker::journal::Storage;

/// How many pieces the driver is asked for at once.
const READ_AHEAD: usize = 16;

/// Fewer pieces than this are read sooner than the device gives their digests.
const LEAST_SEARCHED: usize = 4;

/// A piece, or the digests of several, that the driver has been asked for.
pub struct Read {
    transfer: Transfer,
    storage: Rc<Storage>,
    offset: usize,
    len: usize,
    /// Its place among the storage's pieces.
    index: usize,
}

/// A piece that the replica lacks.
pub struct Change {
    pub object: Id,
    pub offset: usize,
    /// It is empty if all of the piece is zeros.
    pub data: Bytes,
    /// Whether the object is a plain range of bytes, which can be cut anywhere.
    pub is_linear: bool,
}

#[derive(Default)]
pub struct Reader {
    /// By the key of their context.
    queues: FxHashMap<u64, Queue>,
    /// The offset and the index of the first storage's next piece.
    next: (usize, usize),
    /// The digests that the device is computing for the pieces from there on, and those that it has given.
    search: Option<Read>,
    found: VecDeque<Digest>,
    reads: VecDeque<Read>,
}

impl Read {
    /// Until this is so, it must be kept, since the driver uses its memory.
    pub fn has_finished(&mut self) -> bool {
        self.transfer.reclaim().is_some()
    }

    fn take_bytes(&mut self) -> Option<ClResult<Bytes>> {
        let memory = self.transfer.reclaim()?;
        let bytes =
            if let HostMemory::Heap(bytes) = memory { bytes.into() } else { memory.to_bytes(self.len) };
        Some(check(self.transfer.event.status()).map(|()| bytes))
    }
}

impl Reader {
    pub fn is_idle(&self) -> bool {
        self.reads.is_empty() && self.search.is_none()
    }

    /// Returns the reads that the driver may still be working on.
    pub fn abandon(self) -> impl Iterator<Item = Read> {
        self.reads.into_iter().chain(self.search)
    }

    /// Asks the driver for more pieces of these storages, and removes each that it has asked for in full.
    pub fn start_reads(
        &mut self,
        storages: &mut VecDeque<Weak<Storage>>,
        replica: &mut Replica,
        bulk: &Bulk,
    ) -> ClResult {
        if let Some(search) = &mut self.search {
            let Some(digests) = search.take_bytes() else { return Ok(()) };
            self.search = None;
            self.found = digest::decode(&digests?).into();
        }
        while self.reads.len() < READ_AHEAD
            && let Some(first) = storages.front()
        {
            let (offset, index) = self.next;
            let next = first.upgrade().and_then(|it| Some((it.piece_at(offset)?, it)));
            let Some((piece, storage)) = next else {
                storages.pop_front();
                (self.next, self.found) = Default::default();
                continue;
            };
            let piece = piece?;
            let (known, len) = (replica.digest(&storage, index), piece.extent().bytes());
            if self.found.is_empty() && self.start_search(&storage, known.is_some(), replica, bulk)? {
                break;
            }
            self.next = (offset + len, index + 1);
            if self.found.pop_front().is_some_and(|found| Some(found) == known) {
                continue;
            }
            let (queue, args) = (self.queue(&storage)?, EventArgs { wait_list: &[], with_event: true });
            let transfer = Transfer::read(queue, &piece, bulk.room(!queue.device.is_cpu(), len), args)?;
            let flushed = queue.flush();
            self.reads.push_back(Read { transfer, storage, offset, len, index });
            flushed?;
        }
        Ok(())
    }

    /// Asks a GPU for the digests of a storage's next pieces, if they are `known` and that is worth it. Returns whether it
    /// has. A launch would make a driver copy the storage, if it is on another of its context's devices.
    fn start_search(
        &mut self,
        storage: &Rc<Storage>,
        is_known: bool,
        replica: &mut Replica,
        bulk: &Bulk,
    ) -> ClResult<bool> {
        let (Storage { context, slab, .. }, whole, (offset, index)) =
            (&**storage, &storage.levels[0], self.next);
        let count = (whole.extent().bytes().saturating_sub(offset) / CHUNK_BYTES).min(LAUNCH_PIECES);
        let is_on_gpu = context.devices.len() == 1
            && !context.has_only_cpus()
            && slab.as_ref().is_none_or(|it| it.twin.is_none());
        if !is_on_gpu || count < LEAST_SEARCHED {
            return Ok(false);
        }
        let digester = replica.digesters.entry(context.key).or_insert_with(|| Digester::start(context));
        let Some(memory) = (is_known && digester.is_ready()).then(|| whole.readable_argument()).flatten()
        else {
            return Ok(false);
        };
        let (queue, len) = (self.queue(storage)?, count * size_of::<Digest>());
        let Ok(transfer) =
            digester.launch(queue, &memory, index, count, bulk.room(!queue.device.is_cpu(), len))
        else {
            return Ok(false);
        };
        let flushed = queue.flush();
        self.search = Some(Read { transfer, storage: storage.clone(), offset, len, index });
        flushed.map(|()| true)
    }

    fn queue(&mut self, Storage { context, .. }: &Storage) -> ClResult<&Queue> {
        let vacant = match self.queues.entry(context.key) {
            Entry::Occupied(queue) => return Ok(queue.into_mut()),
            Entry::Vacant(vacant) => vacant,
        };
        let with_images = context.devices.iter().find(|it| it.info.number(CL_DEVICE_IMAGE_SUPPORT) != 0);
        let device = with_images.unwrap_or(context.device()).clone();
        Ok(vacant.insert(Queue::new(context.for_own_use(), device, 0, &[])?))
    }

    /// Takes the oldest read if it has finished, and gives its piece unless the replica has that.
    pub fn finish_read(&mut self, replica: &mut Replica) -> Option<ClResult<Option<Change>>> {
        let data = self.reads.front_mut()?.take_bytes()?;
        let Read { storage, offset, len, index, .. } = self.reads.pop_front()?;
        Some(data.map(|data| {
            let is_blank = data.chunks(4096).all(|page| page == &[0; 4096][..page.len()]);
            let digest = if is_blank && len == CHUNK_BYTES { *BLANK } else { digest(&data) };
            (replica.replace_digest(&storage, index, digest) != Some(digest)).then(|| Change {
                object: storage.id,
                offset,
                data: if is_blank { Bytes::new() } else { data },
                is_linear: storage.is_linear(),
            })
        }))
    }
}
