//! Where a lane gets the chunks that it sends, and where it leaves those that arrive.

use std::io;

use bytes::{Bytes, BytesMut};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::link::frame;
use crate::v1::Chunk;

const DATA_FIELD: u32 = 3;

/// One side's source and sink of chunks, shared by its lanes.
pub trait Endpoint {
    /// Makes the next chunk to send with `encoder`, if there is one.
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes>;

    fn deliver(&self, chunk: Chunk) -> io::Result<()>;

    /// For each slot, the latest generation that the peer need not send again.
    fn received(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Takes what the peer's `received` gave.
    fn confirm(&self, _generations: &[u64]) {}

    /// Makes a chunk once more, with the same bytes, unless its slot has been given back.
    fn chunk_again(&self, _slot: usize, _generation: u64, _encoder: &mut Encoder) -> Option<Bytes> {
        None
    }
}

/// Builds chunks in one reused buffer, so that their bytes are copied only once.
#[derive(Default)]
pub struct Encoder {
    buffer: BytesMut,
    /// The slot and generation of the latest chunk, unless it carried only confirmations.
    pub(super) latest: Option<(usize, u64)>,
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
