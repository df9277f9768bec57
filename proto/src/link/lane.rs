//! The loop that moves chunks both ways over one lane, the same on both sides.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::handshake::FRAME_BYTES;
use super::{Echo, Link, Waker, frame};
use crate::limits::{HEARTBEAT, SLOTS};
use crate::parts::{self, Assembler};
use crate::v1::{Chunk, Receipt};

const DATA_FIELD: u32 = 3;

/// One side's source and sink of chunks, shared by its lanes.
pub trait Endpoint {
    /// Makes the next chunk to send with `encoder`, if there is one.
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes>;

    fn deliver(&self, chunk: Chunk) -> io::Result<()>;

    /// For each slot, the latest turn that the peer need not send again.
    fn received(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Takes what the peer's `received` gave.
    fn confirm(&self, _turns: &[u64]) {}

    /// Makes a chunk once more, with the same bytes, unless its slot has been given back.
    fn chunk_again(&self, _slot: usize, _turn: u64, _encoder: &mut Encoder) -> Option<Bytes> {
        None
    }
}

/// Builds chunks in one reused buffer, so that their bytes are copied only once.
#[derive(Default)]
pub struct Encoder {
    buffer: BytesMut,
    /// The slot and turn of the latest chunk, if it had any.
    latest: Option<(usize, u64)>,
}

impl Encoder {
    /// `header` has no data. `fill` appends exactly `len` bytes.
    pub fn chunk(&mut self, header: &Chunk, len: usize, fill: impl FnOnce(&mut BytesMut)) -> Bytes {
        self.latest = header.transfer.map(|_| (header.slot as usize, header.turn));
        let buffer = &mut self.buffer;
        buffer.reserve(len + header.encoded_len() + 16);
        frame::begin(buffer);
        header.encode_raw(buffer);
        encode_key(DATA_FIELD, WireType::LengthDelimited, buffer);
        encode_varint(len as u64, buffer);
        fill(buffer);
        frame::end(buffer)
    }
}

/// Wakes the lanes of one side when there are chunks to send.
#[derive(Default)]
pub struct Wakers(Mutex<Vec<Weak<Waker>>>);

impl Wakers {
    /// Wakes as many lanes as there are `chunks`, taking turns.
    pub fn wake(&self, chunks: usize) {
        let mut wakers = self.0.lock();
        wakers.retain(|waker| waker.strong_count() > 0);
        let count = chunks.min(wakers.len());
        wakers.iter().take(count).filter_map(Weak::upgrade).for_each(|waker| waker.wake());
        wakers.rotate_left(count);
    }

    #[doc(hidden)]
    pub fn ring(&self, chunks: usize) {
        self.wake(chunks);
    }
}

#[doc(hidden)]
pub use Wakers as Bells;

/// Serves a lane that remembers nothing of an earlier connection. See [`Lane::serve`].
pub fn run(
    link: &Link,
    wakers: &Wakers,
    endpoint: &impl Endpoint,
    patience: Option<Duration>,
) -> io::Result<Infallible> {
    Lane::new()?.serve(link, wakers, endpoint, patience)
}

/// One side of a numbered lane. It outlasts its connections, so that a drop costs only what was in flight.
pub struct Lane {
    waker: Arc<Waker>,
    parts: Assembler,
    /// For each slot, the latest turn at it that this lane has carried.
    carried: [u64; SLOTS],
    has_had_receipt: bool,
}

impl Lane {
    pub fn new() -> io::Result<Self> {
        let waker = Arc::new(Waker::new()?);
        Ok(Self { waker, parts: Assembler::default(), carried: [0; SLOTS], has_had_receipt: false })
    }

    /// Whether its next connection will send again what was lost. If not, the caller must see to that.
    pub fn resumes(&self) -> bool {
        self.has_had_receipt
    }

    /// Serves a connection until it fails, and returns why. Both ends send heartbeats. The client's has a
    /// `patience`, and gives up when either direction has been silent for that long.
    pub fn serve(
        &mut self,
        link: &Link,
        wakers: &Wakers,
        endpoint: &impl Endpoint,
        patience: Option<Duration>,
    ) -> io::Result<Infallible> {
        let own = Arc::downgrade(&self.waker);
        wakers.0.lock().push(own.clone());
        let outcome = self.exchange(link, endpoint, patience);
        wakers.0.lock().retain(|waker| !waker.ptr_eq(&own));
        // It may have been woken for a chunk that another lane must now take.
        wakers.wake(usize::MAX);
        outcome
    }

    fn exchange(
        &mut self,
        link: &Link,
        endpoint: &impl Endpoint,
        patience: Option<Duration>,
    ) -> io::Result<Infallible> {
        let receipt = self.parts.receipt(endpoint.received());
        link.send(frame::of(&Chunk { receipt: Some(receipt), ..Chunk::default() }))?;
        let (mut encoder, mut messages) = (Encoder::default(), Vec::new());
        // `None` while the peer's receipt is awaited.
        let mut repeats = (!self.has_had_receipt).then(Repeats::default);
        let (mut reads, mut heard, mut sent) = (0, Instant::now(), Instant::now());
        let (mut echo, interval) =
            (Echo::default(), if patience.is_some() { HEARTBEAT / 2 } else { HEARTBEAT });
        loop {
            link.receive(&mut messages)?;
            if std::mem::replace(&mut reads, link.socket().reads()) != reads {
                heard = Instant::now();
            }
            for message in messages.drain(..) {
                let mut chunk = Chunk::decode(message)?;
                if let Some(part) = chunk.part.take() {
                    let Some(whole) = self.parts.add(part, FRAME_BYTES)? else { continue };
                    chunk = Chunk::decode(whole)?;
                }
                if let Some(receipt) = chunk.receipt.take() {
                    self.has_had_receipt = true;
                    endpoint.confirm(&receipt.turns);
                    repeats.get_or_insert_with(|| Repeats::new(&self.carried, receipt));
                }
                echo.note(chunk.silent_millis);
                endpoint.deliver(chunk)?;
            }
            if patience.is_some_and(|patience| heard.elapsed() > patience || echo.is_unheard_for(patience)) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            // A chunk is taken only when it can leave at once, so that a faster lane gets it otherwise.
            if link.is_write_blocked() {
                link.wait(true, Some(&self.waker), Some(interval));
                continue;
            }
            let next = repeats.as_mut().and_then(|repeats| {
                repeats.next(endpoint, &mut encoder).or_else(|| self.next_chunk(endpoint, &mut encoder))
            });
            let heartbeat = || {
                frame::of(&Chunk { silent_millis: heard.elapsed().as_millis() as u64, ..Chunk::default() })
            };
            match next.or_else(|| (sent.elapsed() >= interval).then(heartbeat)) {
                Some(frame) => {
                    sent = Instant::now();
                    link.send(frame)?;
                }
                None => _ = link.wait(true, Some(&self.waker), Some(interval.saturating_sub(sent.elapsed()))),
            }
        }
    }

    fn next_chunk(&mut self, endpoint: &impl Endpoint, encoder: &mut Encoder) -> Option<Bytes> {
        let frame = endpoint.next_chunk(encoder)?;
        if let Some((slot, turn)) = encoder.latest {
            self.carried[slot] = turn;
        }
        Some(frame)
    }
}

/// The chunks that a lane's earlier connections have lost.
#[derive(Default)]
struct Repeats {
    receipt: Receipt,
    /// Each as its slot and turn. The last goes first.
    chunks: Vec<(usize, u64)>,
    /// The rest of the one that is being sent.
    frames: std::vec::IntoIter<Bytes>,
}

impl Repeats {
    fn new(carried: &[u64], receipt: Receipt) -> Self {
        let is_lost = |&(slot, turn): &(usize, u64)| turn > receipt.turns.get(slot).copied().unwrap_or(0);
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
            let (slot, turn) = self.chunks.pop()?;
            if let Some(whole) = endpoint.chunk_again(slot, turn, encoder) {
                self.frames = parts::split(whole, key((slot, turn)), &self.receipt).into_iter();
            }
        }
    }
}

fn key((slot, turn): (usize, u64)) -> u64 {
    turn * SLOTS as u64 + slot as u64
}
