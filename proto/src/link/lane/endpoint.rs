//! Where a lane gets the chunks that it sends, and where it leaves those that arrive.

use std::io;

use bytes::{Bytes, BytesMut};
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::compression::compress;
use super::throughput::Throughput;
use crate::link::frame;
use crate::v1::Chunk;

const DATA_FIELD: u32 = 3;

/// One side's source and sink of chunks, shared by its lanes.
pub trait Endpoint {
    /// Makes the next chunk to send with `encoder`, if there is one.
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes>;

    /// Takes a chunk, whose data may be compressed: see [`expand`](super::expand).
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

    /// A side that has this takes compressed chunks, and tells the peer how fast chunks arrive.
    fn throughput(&self) -> Option<&Throughput> {
        None
    }
}

/// Builds chunks in one reused buffer, so that their bytes are copied only once.
#[derive(Default)]
pub struct Encoder {
    buffer: BytesMut,
    /// Room for the compressor's output.
    block: Vec<u8>,
    /// The slot and generation of the latest chunk, unless it carried only confirmations.
    pub(super) latest: Option<(usize, u64)>,
}

impl Encoder {
    /// `header` has no data. `fill` appends exactly `len` bytes.
    pub fn chunk(&mut self, header: &Chunk, len: usize, fill: impl FnOnce(&mut BytesMut)) -> Bytes {
        let buffer = &mut self.buffer;
        buffer.reserve(len + header.encoded_len() + 16);
        begin_chunk(header, len, buffer);
        fill(buffer);
        let frame = frame::end(buffer);
        self.pass(header, frame)
    }

    /// The start of the frame for a chunk whose `len` bytes of data are to follow it where they lie.
    pub fn prefix(header: &Chunk, len: usize) -> Bytes {
        let mut buffer = BytesMut::with_capacity(header.encoded_len() + 16);
        begin_chunk(header, len, &mut buffer);
        frame::end_before(&mut buffer, len)
    }

    /// Notes that the lane is to carry a frame that has been made already, and gives it back.
    pub fn pass(&mut self, header: &Chunk, frame: Bytes) -> Bytes {
        self.latest = header.transfer.map(|_| (header.slot as usize, header.turn));
        frame
    }

    /// Makes a chunk of `data`, which is compressed if that makes it smaller. Also returns how much data it carries.
    pub fn compressed_chunk(&mut self, header: &Chunk, data: &[u8]) -> (Bytes, usize) {
        let mut room = std::mem::take(&mut self.block);
        let (expanded_bytes, body) = compress(data, &mut room).map_or((0, data), |block| (data.len(), block));
        let header = Chunk { expanded_bytes: expanded_bytes as u32, ..header.clone() };
        let made = (self.chunk(&header, body.len(), |out| out.extend_from_slice(body)), body.len());
        self.block = room;
        made
    }
}

fn begin_chunk(header: &Chunk, len: usize, buffer: &mut BytesMut) {
    frame::begin(buffer);
    header.encode_raw(buffer);
    encode_key(DATA_FIELD, WireType::LengthDelimited, buffer);
    encode_varint(len as u64, buffer);
}
