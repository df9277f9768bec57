//! Reads memory from the device in pieces, and keeps those that differ from what the replica has.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::rc::{Rc, Weak};
use std::sync::LazyLock;

use bytes::Bytes;
use opencl_sys::CL_DEVICE_IMAGE_SUPPORT;
use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;
use telecl_proto::{ClResult, check};
use twox_hash::XxHash3_128;

use super::plan::Replica;
use crate::driver::{EventArgs, HostMemory, Queue, Transfer};
use crate::worker::bulk::{Bulk, Priority};
use crate::worker::journal::Storage;

/// How many pieces the driver is asked for at once.
const READ_AHEAD: usize = 16;

/// Stands for the digest of a piece that is all zeros.
const BLANK: u128 = 0;

/// A piece that the driver has been asked for.
pub struct Read {
    pub transfer: Transfer,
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
    pub reads: VecDeque<Read>,
}

impl Reader {
    /// Asks the driver for more pieces of these storages, and removes each that it has asked for in full.
    pub fn start_reads(&mut self, storages: &mut VecDeque<Weak<Storage>>, bulk: &Bulk) -> ClResult {
        while self.reads.len() < READ_AHEAD
            && let Some(first) = storages.front()
        {
            let (offset, index) = self.next;
            let next = first.upgrade().and_then(|it| Some((it.whole.extent().piece_at(offset)?, it)));
            let Some((piece, storage)) = next else {
                storages.pop_front();
                self.next = (0, 0);
                continue;
            };
            let (queue, len) = (self.queue(&storage)?, piece.extent.bytes());
            // A read into pinned memory is faster for a GPU, and does not block.
            let slot = (!queue.device.is_cpu()).then(|| bulk.download_slot(Priority::Ahead)).flatten();
            let to = slot.map_or_else(|| HostMemory::Heap(vec![0; len]), HostMemory::Staged);
            let args = EventArgs { wait_list: &[], with_event: true };
            let transfer = Transfer::read(queue, &storage.whole.part(piece)?, to, args)?;
            let flushed = queue.flush();
            self.reads.push_back(Read { transfer, storage, offset, len, index });
            self.next = (offset + len, index + 1);
            flushed?;
        }
        Ok(())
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
        let memory = self.reads.front_mut()?.transfer.reclaim()?;
        let Read { transfer, storage, offset, len, index } = self.reads.pop_front()?;
        let data = if let HostMemory::Heap(bytes) = memory { bytes.into() } else { memory.to_bytes(len) };
        let (digest, known) = (digest(&data), replica.digests.entry(storage.id).or_default());
        // A new slab is all zeros, but other new memory may hold anything.
        let had = known.get(index).copied().or(storage.slab.is_some().then_some(BLANK));
        known.resize(known.len().max(index + 1), BLANK);
        known[index] = digest;
        let change = (had != Some(digest)).then(|| Change {
            object: storage.id,
            offset,
            data: if digest == BLANK { Bytes::new() } else { data },
            is_linear: storage.whole.check_linear().is_ok(),
        });
        Some(check(transfer.event.status()).map(|()| change))
    }
}

/// The hash has a random seed, so that no two contents collide in every run of a program.
fn digest(data: &[u8]) -> u128 {
    static SEED: LazyLock<u64> = LazyLock::new(|| Id::random().low);
    let is_blank = data.chunks(4096).all(|page| page == &[0; 4096][..page.len()]);
    if is_blank { BLANK } else { XxHash3_128::oneshot_with_seed(*SEED, data).max(BLANK + 1) }
}
