//! The client's end of the lanes: chunks on their way between the wire and the program's memory.

use std::io;
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message;
use rustc_hash::FxHashMap;
use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::link::lane::{Encoder, Endpoint, Lane, Wakers};
use telecl_proto::link::{Kind, Socket};
use telecl_proto::mirror::runs;
use telecl_proto::raw::RawBytes;
use telecl_proto::shared::Flow;
use telecl_proto::slots::Seen;
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{Chunk, Goodbye};

use super::transfer::Transfer;
use super::uploads::{Packed, Uploads};
use super::{Session, resume};
use crate::guest::ParentOnly;
use crate::transport::Connection;
use crate::{guest, stats, trace};

/// The server hears of landed chunks this many at a time. It has plenty of other slots.
const CONFIRMED_TOGETHER: usize = SLOTS / 16;

pub(super) struct Lanes {
    count: usize,
    opened: Once,
    wakers: Wakers,
    /// Each lane's socket, from before it is connected.
    sockets: Mutex<FxHashMap<usize, Weak<Socket>>>,
    uploads: Mutex<Uploads>,
    seen: Mutex<Seen>,
    /// For each slot, the latest turn whose chunk has landed.
    landed_turns: Mutex<[u64; SLOTS]>,
    /// The slot and turn of each chunk that the server has not been told of.
    landed: Mutex<Vec<u64>>,
}

impl Lanes {
    pub fn new(count: usize) -> Self {
        Self {
            count,
            opened: Once::new(),
            wakers: Wakers::default(),
            sockets: Mutex::default(),
            uploads: Mutex::default(),
            seen: Mutex::default(),
            landed_turns: Mutex::new([0; SLOTS]),
            landed: Mutex::default(),
        }
    }

    pub fn upload(&self, transfer: Arc<Transfer>) {
        let chunks = transfer.extent.bytes().div_ceil(CHUNK_BYTES);
        self.uploads.lock().add(transfer);
        self.wakers.wake(chunks);
    }

    /// Takes back slots that the server has finished with.
    pub fn free(&self, slots: &[u32]) {
        let mut uploads = self.uploads.lock();
        for slot in slots.iter().map(|&slot| slot as usize) {
            if let Some(packed) = uploads.sent.release(slot, None) {
                uploads.give_back(packed.transfer.queue, slot);
            }
        }
        let has_more = !uploads.is_empty();
        drop(uploads);
        if has_more {
            self.wakers.wake(slots.len());
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.uploads.lock().is_crowded()
    }

    pub fn close(&self) {
        self.sockets.lock().values().filter_map(Weak::upgrade).for_each(|socket| socket.shut_down());
    }
}

impl Session {
    /// Starts connecting the lanes, the first time. It does not wait for them.
    pub fn open_lanes(self: &Arc<Self>) {
        self.lanes.opened.call_once(|| {
            for number in 0..self.lanes.count {
                // On the lane's thread, these could briefly take a number that the program is about to open.
                let (socket, lane) = (self.worker.socket().ok(), Lane::new());
                let start =
                    |lane| self.start_thread("lane", move |session| session.keep_lane(number, lane, socket));
                if let Err(error) = lane.and_then(start) {
                    guest::warn(format_args!("cannot start a thread for transfers: {error}"));
                    // The caller may hold locks, so the loss is left to the pump.
                    self.tell(Body::Goodbye(Goodbye {}));
                }
            }
        });
    }

    /// Connects a lane, and again whenever it breaks. Whether the session is lost is the command stream's to say.
    fn keep_lane(&self, number: usize, mut lane: Lane, mut first: Option<ParentOnly>) {
        let mut worked = Instant::now();
        while !self.is_lost() {
            let Ok(connection) = self.connect_lane(number, first.take()) else {
                if self.connection().is_none() {
                    worked = worked.max(Instant::now() - Duration::from_secs(1));
                } else if worked.elapsed() > 2 * self.worker.resume_for {
                    self.lose("no connection for transfers can be made, though the one for commands works");
                }
                std::thread::park_timeout(resume::pause(worked.elapsed()));
                continue;
            };
            let Err(error) = lane.serve(&connection.link, &self.lanes.wakers, self, Some(self.stall()));
            if ![io::ErrorKind::ConnectionAborted, io::ErrorKind::TimedOut].contains(&error.kind()) {
                self.lose(error);
            }
            if !lane.resumes() {
                self.lanes.uploads.lock().sent.repeat_all();
                self.lanes.wakers.wake(usize::MAX);
            }
            worked = Instant::now();
        }
    }

    fn connect_lane(&self, number: usize, socket: Option<ParentOnly>) -> io::Result<Connection> {
        let socket = socket.map_or_else(|| self.worker.socket(), Ok)?;
        self.lanes.sockets.lock().insert(number, Arc::downgrade(socket.socket()));
        // Checked after the socket is listed, so that `close` cannot miss it.
        if self.is_lost() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        self.worker.connect(Kind::Lane(number), socket)
    }

    /// The next chunk of any write that has something to send.
    fn pack_next(&self) -> Option<Packed> {
        loop {
            let (transfer, piece, slot) = self.lanes.uploads.lock().take()?;
            let Some((mut header, mut parts)) = transfer.pack(piece) else {
                self.lanes.uploads.lock().give_back(transfer.queue, slot);
                continue;
            };
            let bytes = runs::bytes(&parts);
            stats::add_to(transfer.call, |cost| cost.sent += bytes + header.encoded_len());
            if let Some(arena) = self.windows.arena() {
                transfer.gather(&parts, &mut arena.slot(Flow::ToServer, slot));
                (header.in_slot, parts) = (Some(bytes as u32), Vec::new());
            }
            let keep = |header: &Chunk| Packed {
                transfer: transfer.clone(),
                header: header.clone(),
                parts: parts.clone(),
            };
            self.lanes.uploads.lock().sent.add(slot, &mut header, keep);
            return Some(Packed { transfer, header, parts });
        }
    }

    fn land(&self, chunk: &Chunk) -> io::Result<()> {
        // A read that has failed may still have chunks on their way.
        let Some(read) = self.ledger.lock().get(chunk.transfer).and_then(|pending| pending.transfer.clone())
        else {
            return Ok(());
        };
        let land = |data: RawBytes<'_>| {
            let _span = trace::wire("chunk in", data.len());
            stats::add_to(read.call, |cost| {
                cost.received += chunk.encoded_len() + data.len() - chunk.data.len()
            });
            read.land(chunk.offset as usize, &chunk.runs, data)
        };
        match self.windows.arena().zip(chunk.in_slot.filter(|_| chunk.data.is_empty())) {
            Some((arena, len)) => land(
                arena
                    .slot(Flow::ToClient, chunk.slot as usize)
                    .as_bytes()
                    .slice(0..CHUNK_BYTES.min(len as usize)),
            ),
            None => land(chunk.data[..].into()),
        }?;
        if read.has_landed() {
            self.resume_progress();
        }
        Ok(())
    }
}

impl Endpoint for Session {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        let mut landed = self.lanes.landed.lock();
        if landed.len() >= 2 * CONFIRMED_TOGETHER {
            return Some(encoder.chunk(
                &Chunk { landed: std::mem::take(&mut landed), ..Chunk::default() },
                0,
                |_| (),
            ));
        }
        drop(landed);
        let started = trace::now();
        let repeat = self.lanes.uploads.lock().sent.next_repeat().cloned();
        let packed = repeat.or_else(|| self.pack_next())?;
        let bytes = runs::bytes(&packed.parts) + packed.header.in_slot.unwrap_or(0) as usize;
        let _span = trace::wire("chunk out", bytes).since(started);
        Some(packed.encode(encoder))
    }

    fn chunk_again(&self, slot: usize, turn: u64, encoder: &mut Encoder) -> Option<Bytes> {
        let packed = self.lanes.uploads.lock().sent.get(slot, turn).cloned();
        Some(packed?.encode(encoder))
    }

    fn received(&self) -> Vec<u64> {
        self.lanes.landed_turns.lock().to_vec()
    }

    fn deliver(&self, chunk: Chunk) -> io::Result<()> {
        // A heartbeat.
        if chunk.transfer.is_none() {
            return Ok(());
        }
        if self.lanes.seen.lock().is_new(&chunk)? {
            self.land(&chunk)?;
            self.lanes.landed_turns.lock()[chunk.slot as usize] = chunk.turn;
        }
        self.lanes.landed.lock().extend([chunk.slot.into(), chunk.turn]);
        Ok(())
    }
}
