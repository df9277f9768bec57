//! Sending a long message in parts, so that it arrives even if connections drop sooner than the whole message could
//! cross. This does no I/O.

use std::io;

use bytes::{Bytes, BytesMut};

use crate::link::frame;
use crate::v1::{Control, Part, Receipt};

/// The size of a part. It takes a quarter of a second at 1 Mbit/s.
pub const PART_BYTES: usize = 32 << 10;

/// Returns the frames that carry the message in the frame `whole`, leaving out what the peer's `receipt` says it has.
pub fn split(whole: Bytes, key: u64, receipt: &Receipt) -> Vec<Bytes> {
    let message = frame::message(&whole);
    let has = receipt.partial_bytes as usize;
    let from = if receipt.partial_key == key && has < message.len() { has } else { 0 };
    if message.len() <= PART_BYTES {
        return vec![whole];
    }
    let wrap = |offset: usize| {
        let data = message.slice(offset..message.len().min(offset + PART_BYTES));
        let part = Part { key, offset: offset as u64, total: message.len() as u64, data };
        // `Chunk.part` has the same field number, so this frame suits a lane too.
        frame::of(&Control { part: Some(part), ..Control::default() })
    };
    (from..message.len()).step_by(PART_BYTES).map(wrap).collect()
}

/// Joins the parts of one message at a time. It is kept from one connection to the next.
#[derive(Default)]
pub struct Assembler {
    key: u64,
    bytes: BytesMut,
}

impl Assembler {
    /// Adds a part, and returns the message once it is whole. A message longer than `limit` is an error.
    pub fn add(&mut self, part: Part, limit: usize) -> io::Result<Option<Bytes>> {
        if part.offset == 0 {
            *self = Self { key: part.key, bytes: BytesMut::new() };
        }
        let end = (self.bytes.len() + part.data.len()) as u64;
        if (part.key, part.offset) != (self.key, self.bytes.len() as u64) || end > part.total {
            return Err(io::Error::other("a part of a message came out of turn"));
        }
        if part.total > limit as u64 {
            return Err(io::Error::other(format!(
                "a message of {} bytes is over the limit of {limit}",
                part.total
            )));
        }
        self.bytes.extend_from_slice(&part.data);
        Ok((end == part.total).then(|| std::mem::take(self).bytes.freeze()))
    }

    pub fn receipt(&self, generations: Vec<u64>) -> Receipt {
        Receipt { partial_key: self.key, partial_bytes: self.bytes.len() as u64, turns: generations }
    }
}
