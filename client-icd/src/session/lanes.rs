//! The client's end of the lanes: chunks on their way between the wire and the program's memory.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Once};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use telecl_proto::limits::{CHUNK_BYTES, CHUNK_CREDITS, useful_lanes};
use telecl_proto::link::lane::{self, Bells, Encoder, Endpoint};
use telecl_proto::link::{Kind, Link};
use telecl_proto::mirror::runs;
use telecl_proto::v1::Chunk;

use super::Session;
use super::transfer::Transfer;
use crate::transport::Worker;
use crate::{guest, stats};

pub(super) struct Lanes {
    worker: Worker,
    opened: Once,
    bells: Bells,
    links: Mutex<Vec<Arc<Link>>>,
    uploads: Mutex<Uploads>,
}

struct Uploads {
    /// Strictly in order, so that the command that the server can run first is never short of credit.
    queue: VecDeque<Arc<Transfer>>,
    credit: u32,
}

impl Lanes {
    pub fn new(worker: Worker) -> Self {
        let uploads = Uploads { queue: VecDeque::new(), credit: CHUNK_CREDITS }.into();
        Self { worker, opened: Once::new(), bells: Bells::default(), links: Mutex::default(), uploads }
    }

    pub fn upload(&self, transfer: Arc<Transfer>) {
        let chunks = transfer.extent.bytes().div_ceil(CHUNK_BYTES);
        self.uploads.lock().queue.push_back(transfer);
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
            let transfer = uploads.queue.front().filter(|_| uploads.credit > 0)?.clone();
            let Some(piece) = transfer.take_piece() else {
                uploads.queue.pop_front();
                continue;
            };
            uploads.credit -= 1;
            drop(uploads);
            match transfer.pack(piece) {
                Some((header, parts)) => {
                    let chunk =
                        encoder.chunk(&header, runs::bytes(&parts), |out| transfer.gather(&parts, out));
                    stats::add_to(transfer.call, |cost| cost.sent += chunk.len());
                    return Some(chunk);
                }
                None => self.lanes.add_credit(1),
            }
        }
    }

    fn deliver(&self, chunk: Chunk) -> io::Result<()> {
        // A read that has failed may still have chunks on their way.
        let Some(read) = self.ledger.lock().get(chunk.transfer).and_then(|pending| pending.transfer.clone())
        else {
            return Ok(());
        };
        stats::add_to(read.call, |cost| cost.received += chunk.encoded_len());
        read.land(chunk.offset as usize, &chunk.runs, &chunk.data)?;
        if read.has_landed() {
            self.resume_progress();
        }
        Ok(())
    }
}
