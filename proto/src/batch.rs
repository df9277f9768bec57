//! Decoding a batch within a budget. A few bytes on the wire can stand for a large value in memory, so a
//! limit on a message's size alone does not bound what it costs.

use bytes::{Buf, Bytes};
use prost::Message;

use crate::v1::{Part, Receipt};

/// The most items in a batch. It is far more than a sender puts in one.
const ITEMS: usize = 1 << 16;
/// The budget for decoding a batch's items. A step is one advance through the bytes, and each field takes two or
/// three.
const STEPS: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    #[error("a malformed batch: {0}")]
    Malformed(#[from] prost::DecodeError),
    #[error("a batch with over {ITEMS} items, or over a million fields")]
    TooMuch,
}

/// A `CommandBatch` or a `NoticeBatch`.
pub struct Batch<T> {
    pub sequence: u64,
    pub acknowledged: u64,
    pub items: Vec<T>,
    pub part: Option<Part>,
    pub receipt: Option<Receipt>,
    pub silent_millis: u64,
}

#[derive(Message)]
struct Outline {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(uint64, tag = "2")]
    acknowledged: u64,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    items: Vec<Bytes>,
    #[prost(message, optional, tag = "13")]
    part: Option<Part>,
    #[prost(message, optional, tag = "14")]
    receipt: Option<Receipt>,
    #[prost(uint64, tag = "15")]
    silent_millis: u64,
}

impl<T: Message + Default> Batch<T> {
    pub fn decode(message: Bytes) -> Result<Self, BatchError> {
        let Outline { sequence, acknowledged, items, part, receipt, silent_millis } =
            decode(message, &mut (3 * ITEMS))?;
        let (mut steps, mut decoded) = (STEPS, Vec::with_capacity(items.len()));
        for item in items {
            decoded.push(decode(item, &mut steps)?);
        }
        Ok(Self { sequence, acknowledged, items: decoded, part, receipt, silent_millis })
    }
}

fn decode<T: Message + Default>(bytes: Bytes, steps: &mut usize) -> Result<T, BatchError> {
    let decoded = T::decode(Metered { bytes, steps });
    if *steps == 0 { Err(BatchError::TooMuch) } else { Ok(decoded?) }
}

/// A buffer that counts steps. Once they are used up, it yields bytes that no field starts with, so that decoding
/// fails.
struct Metered<'a> {
    bytes: Bytes,
    steps: &'a mut usize,
}

impl Buf for Metered<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        if *self.steps == 0 { &[0xff; 16][..self.bytes.len().min(16)] } else { &self.bytes }
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        *self.steps = self.steps.saturating_sub(1);
        self.bytes.advance(count);
    }

    #[inline]
    fn copy_to_bytes(&mut self, len: usize) -> Bytes {
        self.bytes.split_to(len)
    }
}
