//! A read's chunk, from when a lane takes it until the client confirms it.

use bytes::{Bytes, BytesMut};
use prost::Message;
use telecl_proto::link::lane::Encoder;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::raw::Sink;
use telecl_proto::v1::Chunk;

use crate::driver::Slot;

pub struct SentChunk {
    header: Chunk,
    /// How many bytes follow the header, before any compression.
    pub data_bytes: usize,
    data: Data,
}

enum Data {
    /// The whole frame, which has been made around the data in its slot.
    InFrame(Bytes),
    /// These parts of the slot, which are copied each time that the chunk is sent.
    Parts(Runs, Slot),
}

impl SentChunk {
    pub fn new(header: Chunk, parts: Runs, slot: Slot) -> Self {
        let data_bytes = runs::bytes(&parts);
        let frozen = match &parts[..] {
            [only] if only.start == 0 => slot.freeze(&Encoder::prefix(&header, data_bytes), data_bytes),
            _ => Err(slot),
        };
        Self { header, data_bytes, data: frozen.map_or_else(|slot| Data::Parts(parts, slot), Data::InFrame) }
    }

    pub fn encode(&self, encoder: &mut Encoder) -> Bytes {
        match &self.data {
            Data::InFrame(frame) => encoder.pass(&self.header, frame.clone()),
            Data::Parts(parts, slot) => {
                encoder.chunk(&self.header, self.data_bytes, |out| gather(parts, slot, out))
            }
        }
    }

    pub fn compress(&self, encoder: &mut Encoder) -> Bytes {
        encoder.compressed_chunk(&self.header, &self.data()).0
    }

    /// The whole `Chunk`, encoded.
    pub fn to_message(&self) -> Bytes {
        Chunk { data: self.data(), ..self.header.clone() }.encode_to_vec().into()
    }

    fn data(&self) -> Bytes {
        match &self.data {
            Data::InFrame(frame) => frame.slice(frame.len() - self.data_bytes..),
            Data::Parts(parts, slot) => {
                let mut data = BytesMut::with_capacity(self.data_bytes);
                gather(parts, slot, &mut data);
                data.freeze()
            }
        }
    }
}

fn gather(parts: &Runs, slot: &Slot, out: &mut BytesMut) {
    parts.iter().for_each(|part| out.append(slot.bytes().slice(part.clone())));
}
