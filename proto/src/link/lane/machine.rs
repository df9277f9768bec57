//! One side of a lane as a state machine, the same for client and worker. No I/O and no clock.
//!
//! A lane outlasts its connections. When one drops, the client connects the same lane again, and each side begins with
//! a *receipt*: the latest generation that it has of each slot, and how much it has of a half-sent chunk. The other
//! side then sends again only the chunks that this lane carried and the receipt lacks. It still has their bytes,
//! because a slot is not reused until its chunk is confirmed. A chunk that arrives twice is ignored (see `slots`).
//!
//! The schema's fields `turn` and `turns` hold generations.

use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message;

use super::endpoint::{Encoder, Endpoint};
use super::throughput::{Arrival, Throughput};
use crate::limits::{HEARTBEAT, INLINE_BYTES, SLOTS};
use crate::link::handshake::FRAME_BYTES;
use crate::link::{StallDetector, frame};
use crate::parts::{self, Assembler};
use crate::v1::{Chunk, Receipt};

pub struct LaneMachine {
    encoder: Encoder,
    parts: Assembler,
    /// For each slot, the latest generation that this lane has carried.
    carried: [u64; SLOTS],
    /// Whether the peer has ever sent a receipt. Release 0.1.0 sends none.
    has_had_receipt: bool,
    /// What the current connection must send again. `None` while the peer's receipt is awaited.
    repeats: Option<Repeats>,
    /// How long the client bears a silence. The worker has none: it keeps a lane until the lane closes.
    patience: Option<Duration>,
    stall: StallDetector,
    last_sent: Instant,
    /// The timing of the message that is arriving.
    arrival: Arrival,
    /// The size of the frame that is leaving, and since when.
    leaving: Option<(usize, Instant)>,
    /// An arrival rate that the peer is still to be told.
    report: Option<u64>,
}

impl LaneMachine {
    pub fn new(now: Instant) -> Self {
        Self {
            encoder: Encoder::default(),
            parts: Assembler::default(),
            carried: [0; SLOTS],
            has_had_receipt: false,
            repeats: None,
            patience: None,
            stall: StallDetector::new(now),
            last_sent: now,
            arrival: Arrival::default(),
            leaving: None,
            report: None,
        }
    }

    /// Whether its next connection will send again what was lost. If not, the endpoint must repeat all that it keeps.
    pub fn resumes(&self) -> bool {
        self.has_had_receipt
    }

    /// Begins a connection, and returns the first frame to send on it, which is the receipt.
    pub fn connect(&mut self, endpoint: &impl Endpoint, patience: Option<Duration>, now: Instant) -> Bytes {
        self.repeats = (!self.has_had_receipt).then(Repeats::default);
        (self.patience, self.stall, self.last_sent) = (patience, StallDetector::new(now), now);
        let receipt = self.parts.receipt(endpoint.received());
        (self.arrival, self.leaving, self.report) = (Arrival::default(), None, None);
        let arrival_rate = endpoint.throughput().map(Throughput::arrival_rate);
        frame::of(&Chunk { receipt: Some(receipt), arrival_rate, ..Chunk::default() })
    }

    /// Notes that `bytes` have arrived, whether or not they complete a message.
    pub fn note_heard(&mut self, bytes: usize, now: Instant) {
        self.stall.note_heard(now);
        self.arrival.note_read(bytes, now);
    }

    /// Takes one message from the peer. An error means that the peer has broken the protocol.
    pub fn receive(&mut self, message: Bytes, endpoint: &impl Endpoint) -> io::Result<()> {
        let (len, arrival) = (message.len(), std::mem::take(&mut self.arrival));
        let mut chunk = Chunk::decode(message)?;
        if let Some(throughput) = endpoint.throughput() {
            self.report = throughput.note_arrival(len, arrival).or(self.report);
            chunk.arrival_rate.inspect(|&rate| throughput.note_report(rate));
        }
        if let Some(part) = chunk.part.take() {
            let Some(whole) = self.parts.add(part, FRAME_BYTES)? else { return Ok(()) };
            chunk = Chunk::decode(whole)?;
        }
        if let Some(receipt) = chunk.receipt.take() {
            self.has_had_receipt = true;
            endpoint.confirm(&receipt.turns);
            self.repeats.get_or_insert_with(|| Repeats::new(&self.carried, receipt));
        }
        self.stall.note_peer_silence(chunk.silent_millis);
        endpoint.deliver(chunk)
    }

    /// Whether either direction has been silent for too long, so that the connection must be replaced.
    pub fn has_stalled(&mut self, now: Instant) -> bool {
        self.patience.is_some_and(|patience| {
            self.stall.silence(now) > patience || self.stall.is_unheard(patience, now)
        })
    }

    /// The next frame to send: a report, a lost chunk, a new chunk or a heartbeat. Ask only when it can leave at once,
    /// so that a faster lane gets the chunk otherwise.
    pub fn poll_transmit(&mut self, endpoint: &impl Endpoint, now: Instant) -> Option<Bytes> {
        if let Some(((bytes, since), throughput)) = self.leaving.take().zip(endpoint.throughput()) {
            throughput.note_sent(bytes, now - since);
        }
        let report =
            self.report.take().map(|rate| frame::of(&Chunk { arrival_rate: Some(rate), ..Chunk::default() }));
        let frame = report.or_else(|| self.next_chunk(endpoint)).or_else(|| {
            let silent_millis = self.stall.silence(now).as_millis() as u64;
            self.until_heartbeat(now)
                .is_zero()
                .then(|| frame::of(&Chunk { silent_millis, ..Chunk::default() }))
        })?;
        self.last_sent = now;
        Some(frame)
    }

    /// Notes when a frame begins to leave, which is later than `poll_transmit` by the time taken to make it.
    pub fn note_leaving(&mut self, frame: &Bytes, now: Instant) {
        self.leaving = (frame.len() >= INLINE_BYTES).then_some((frame.len(), now));
    }

    pub fn heartbeat_interval(&self) -> Duration {
        if self.patience.is_some() { HEARTBEAT / 2 } else { HEARTBEAT }
    }

    pub fn until_heartbeat(&self, now: Instant) -> Duration {
        self.heartbeat_interval().saturating_sub(now - self.last_sent)
    }

    fn next_chunk(&mut self, endpoint: &impl Endpoint) -> Option<Bytes> {
        if let Some(frame) = self.repeats.as_mut()?.next(endpoint, &mut self.encoder) {
            return Some(frame);
        }
        let frame = endpoint.next_chunk(&mut self.encoder)?;
        if let Some((slot, generation)) = self.encoder.latest {
            self.carried[slot] = generation;
        }
        Some(frame)
    }
}

/// The chunks that a lane's earlier connections have lost. They go in parts, so that they arrive even if the link
/// drops more often than a whole chunk takes.
#[derive(Default)]
struct Repeats {
    receipt: Receipt,
    /// Each as its slot and generation. The last goes first.
    chunks: Vec<(usize, u64)>,
    /// The remaining parts of the one that is being sent.
    frames: std::vec::IntoIter<Bytes>,
}

impl Repeats {
    fn new(carried: &[u64], receipt: Receipt) -> Self {
        let is_lost =
            |&(slot, generation): &(usize, u64)| generation > receipt.turns.get(slot).copied().unwrap_or(0);
        let mut chunks: Vec<_> = carried.iter().copied().enumerate().filter(is_lost).collect();
        // The peer keeps the parts of only one chunk, so that one is finished first.
        chunks.sort_by_key(|&chunk| key(chunk) == receipt.partial_key);
        Self { receipt, chunks, frames: Default::default() }
    }

    fn next(&mut self, endpoint: &impl Endpoint, encoder: &mut Encoder) -> Option<Bytes> {
        loop {
            if let Some(frame) = self.frames.next() {
                return Some(frame);
            }
            let (slot, generation) = self.chunks.pop()?;
            if let Some(whole) = endpoint.chunk_again(slot, generation, encoder) {
                self.frames = parts::split(whole, key((slot, generation)), &self.receipt).into_iter();
            }
        }
    }
}

/// The number under which a chunk's parts travel.
fn key((slot, generation): (usize, u64)) -> u64 {
    generation * SLOTS as u64 + slot as u64
}
