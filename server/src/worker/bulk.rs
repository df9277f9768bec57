//! The worker's end of the lanes: chunks on their way between the wire and the staging pools.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::limits::{CHUNK_BYTES, CHUNK_CREDITS};
use telecl_proto::link::lane::{self, Bells, Encoder, Endpoint};
use telecl_proto::link::{Bell, Link};
use telecl_proto::mirror::{Sieve, runs};
use telecl_proto::v1::{Chunk, Id};

use crate::driver::{Context, Host, Pin, Pool, Slot};

const DOWNLOAD_SLOTS: usize = 128;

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
    host: Host,
}

pub struct Bulk {
    executor: &'static Bell,
    lanes: Bells,
    uploads: &'static Pool,
    downloads: &'static Pool,
    pins: OnceLock<Vec<Pin>>,
    inbox: Mutex<Inbox>,
    outbox: Mutex<VecDeque<Leaving>>,
}

#[derive(Default)]
struct Inbox {
    /// A chunk may arrive before the command that explains it.
    arrived: FxHashMap<Id, Vec<Arrived>>,
    /// Writes that failed while their chunks were still coming.
    abandoned: FxHashSet<Id>,
    /// Slots that have become free since the client was last told.
    credit: u32,
}

impl Bulk {
    pub fn new(executor: &'static Bell) -> io::Result<Self> {
        Ok(Self {
            executor,
            lanes: Bells::default(),
            uploads: Pool::new(CHUNK_CREDITS as usize)?,
            downloads: Pool::new(DOWNLOAD_SLOTS)?,
            pins: OnceLock::new(),
            inbox: Mutex::default(),
            outbox: Mutex::default(),
        })
    }

    /// Runs one lane on this thread. If it breaks, the client sees that too, and ends the session.
    pub fn serve(&self, link: &Link) {
        let Err(error) = lane::run(link, &self.lanes, self);
        if error.kind() != io::ErrorKind::ConnectionAborted {
            eprintln!("closed a lane: {error}");
        }
    }

    /// Pins the pools, the first time that a device other than the CPU uses them.
    pub fn prepare(&self, context: &Arc<Context>) {
        if self.pins.get().is_none() && !context.device().is_cpu() {
            // Memory that cannot be pinned is only slower.
            self.pins.get_or_init(|| {
                [self.uploads, self.downloads].iter().filter_map(|pool| pool.pin(context).ok()).collect()
            });
        }
    }

    pub fn take_arrived(&self, transfer: Id) -> Vec<Arrived> {
        self.inbox.lock().arrived.remove(&transfer).unwrap_or_default()
    }

    /// Notes that an uploaded chunk's slot is free again.
    pub fn grant_credit(&self) {
        self.inbox.lock().credit += 1;
    }

    pub fn take_credit(&self) -> u32 {
        std::mem::take(&mut self.inbox.lock().credit)
    }

    /// Drops a failed write's chunks, those still to come included.
    pub fn abandon(&self, transfer: Id) {
        let mut inbox = self.inbox.lock();
        inbox.credit += inbox.arrived.remove(&transfer).map_or(0, |chunks| chunks.len() as u32);
        inbox.abandoned.insert(transfer);
    }

    pub fn download_slot(&self) -> Option<Slot> {
        self.downloads.take(0)
    }

    /// Memory for a small read: pinned where that is faster, but never so much as to starve large reads.
    pub fn room_for(&self, bytes: usize) -> Host {
        let slot = self.pins.get().and_then(|_| self.downloads.take(DOWNLOAD_SLOTS / 2));
        slot.map_or_else(|| Host::Heap(vec![0; bytes]), Host::Staged)
    }

    pub fn send(&self, outflow: Arc<Outflow>, offset: usize, len: usize, host: Host) {
        self.outbox.lock().push_back(Leaving { outflow, offset, len, host });
        self.lanes.ring(1);
    }
}

impl Endpoint for Bulk {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        loop {
            let Leaving { outflow, offset, len, host } = self.outbox.lock().pop_front()?;
            let changes = outflow.sieve.as_ref().map(|sieve| sieve.changes(offset, &host[..len]));
            let runs = changes.as_deref().map(runs::encode).unwrap_or_default();
            let header =
                Chunk { transfer: Some(outflow.transfer), offset: offset as u64, runs, ..Chunk::default() };
            let parts = changes.unwrap_or_else(|| Vec::from_iter(Some(0..len)));
            let chunk = (!parts.is_empty()).then(|| {
                outflow.chunks.fetch_add(1, SeqCst);
                let fill = |out: &mut BytesMut| {
                    parts.iter().for_each(|run| out.extend_from_slice(&host[run.clone()]))
                };
                encoder.chunk(&header, runs::bytes(&parts), fill)
            });
            drop((host, outflow));
            self.executor.ring();
            if chunk.is_some() {
                return chunk;
            }
        }
    }

    fn deliver(&self, mut header: Chunk) -> io::Result<()> {
        let data = std::mem::take(&mut header.data);
        let transfer = header
            .transfer
            .filter(|_| data.len() <= CHUNK_BYTES)
            .ok_or_else(|| io::Error::other("a malformed chunk"))?;
        let mut slot = self.uploads.take(0).ok_or_else(|| io::Error::other("a chunk came without credit"))?;
        slot[..data.len()].copy_from_slice(&data);
        let mut inbox = self.inbox.lock();
        if inbox.abandoned.contains(&transfer) {
            drop(slot);
            inbox.credit += 1;
        } else {
            let staged = Arrived { header, len: data.len(), host: Host::Staged(slot) };
            inbox.arrived.entry(transfer).or_default().push(staged);
        }
        drop(inbox);
        self.executor.ring();
        Ok(())
    }
}
