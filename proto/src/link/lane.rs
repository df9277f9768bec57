//! The loop that moves chunks both ways over one lane, the same on both sides.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use parking_lot::Mutex;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::{Bell, Link, frame};
use crate::limits::HEARTBEAT;
use crate::v1::Chunk;

const DATA_FIELD: u32 = 3;

/// One side's source and sink of chunks, shared by its lanes.
pub trait Endpoint {
    /// Makes the next chunk to send with `encoder`, if there is one.
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes>;

    fn deliver(&self, chunk: Chunk) -> io::Result<()>;
}

/// Builds chunks in one reused buffer, so that their bytes are copied only once.
#[derive(Default)]
pub struct Encoder(BytesMut);

impl Encoder {
    /// `header` has no data. `fill` appends exactly `len` bytes.
    pub fn chunk(&mut self, header: &Chunk, len: usize, fill: impl FnOnce(&mut BytesMut)) -> Bytes {
        self.0.reserve(len + header.encoded_len() + 16);
        frame::begin(&mut self.0);
        header.encode_raw(&mut self.0);
        encode_key(DATA_FIELD, WireType::LengthDelimited, &mut self.0);
        encode_varint(len as u64, &mut self.0);
        fill(&mut self.0);
        frame::end(&mut self.0)
    }
}

/// Wakes the lanes of one side when there are chunks to send.
#[derive(Default)]
pub struct Bells(Mutex<Vec<Weak<Bell>>>);

impl Bells {
    /// Wakes as many lanes as there are `chunks`, taking turns.
    pub fn ring(&self, chunks: usize) {
        let mut bells = self.0.lock();
        bells.retain(|bell| bell.strong_count() > 0);
        let count = chunks.min(bells.len());
        bells.iter().take(count).filter_map(Weak::upgrade).for_each(|bell| bell.ring());
        bells.rotate_left(count);
    }
}

/// Serves a lane until it fails, and returns why. The worker's end sends heartbeats, and the client's
/// gives up when it has heard nothing for `patience`.
pub fn run(
    link: &Link,
    bells: &Bells,
    endpoint: &impl Endpoint,
    patience: Option<Duration>,
) -> io::Result<std::convert::Infallible> {
    let bell = Arc::new(Bell::new()?);
    bells.0.lock().push(Arc::downgrade(&bell));
    let mut encoder = Encoder::default();
    let mut messages = Vec::new();
    let (mut reads, mut heard, mut sent) = (0, Instant::now(), Instant::now());
    loop {
        link.receive(&mut messages)?;
        if std::mem::replace(&mut reads, link.socket().reads()) != reads {
            heard = Instant::now();
        } else if patience.is_some_and(|patience| heard.elapsed() > patience) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        for message in messages.drain(..) {
            endpoint.deliver(Chunk::decode(message)?)?;
        }
        // A chunk is taken only when it can leave at once, so that a faster lane gets it otherwise.
        if !link.is_write_blocked()
            && let Some(chunk) = endpoint.next_chunk(&mut encoder).or_else(|| {
                (patience.is_none() && sent.elapsed() >= HEARTBEAT)
                    .then(|| encoder.chunk(&Chunk::default(), 0, |_| ()))
            })
        {
            sent = Instant::now();
            link.send(chunk)?;
        } else {
            link.wait(true, Some(&bell), Some(HEARTBEAT));
        }
    }
}
