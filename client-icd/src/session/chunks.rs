//! Copying chunks between a lane and the program's memory. The machine says what to copy, and the copying itself is
//! done without its lock, so that lanes work side by side.

use std::io;

use bytes::{Bytes, BytesMut};
use prost::Message;
use telecl_proto::content;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::link::lane::{self, Encoder, Endpoint, Throughput};
use telecl_proto::mirror::runs;
use telecl_proto::shared::{Arena, Flow};
use telecl_proto::v1::Chunk;

use super::machine::{Cuts, Machine, NextChunk, Packed, Transfer};
use crate::{stats, trace};

/// Less data than this is not worth a file in the worker's cache.
const LEAST_CACHED_BYTES: usize = 16 << 10;

/// What a lane needs of whoever owns the state machine.
pub trait Owner {
    type Pending;

    fn with_machine<T>(&self, call: impl FnOnce(&mut Machine<Self::Pending>) -> T) -> T;

    /// The memory that the worker shares. With it, a chunk's bytes go through a slot there, and only its header travels.
    fn arena(&self) -> Option<&Arena>;

    /// What is known of the link's speed. Without it, all bytes go as they are.
    fn throughput(&self) -> Option<&Throughput>;

    fn has_content_cache(&self) -> bool;

    /// Says that a read has all of its chunks, so that the machine may have actions.
    fn note_read_stored(&self);
}

/// The client's end of a lane.
pub struct Chunks<O>(pub O);

/// What follows a chunk's header.
enum Body {
    /// Its parts of the program's memory.
    Parts,
    /// The same, already copied out.
    Gathered(BytesMut),
    /// The worker is to find the data by its hash.
    Nothing,
}

impl<O: Owner> Chunks<O> {
    /// The next chunk of any write that has something to send.
    fn pack_next(&self) -> Option<(Packed, Body)> {
        let uses_cache =
            self.0.throughput().is_some_and(Throughput::should_hash) && self.0.has_content_cache();
        let cuts = if uses_cache { Cuts::ByContent } else { Cuts::Regular };
        loop {
            let (write, piece, slot) =
                match self.0.with_machine(|machine| machine.uploads.next_chunk(cuts))? {
                    NextChunk::Again(packed) => return Some((packed, Body::Parts)),
                    NextChunk::Scan(write) => {
                        write.scan();
                        continue;
                    }
                    NextChunk::New { write, piece, slot } => (write, piece, slot),
                };
            let Some((mut header, mut parts)) = write.pack(piece) else {
                self.0.with_machine(|machine| machine.uploads.note_unchanged(slot, &write));
                continue;
            };
            let bytes = runs::bytes(&parts);
            if let Some(arena) = self.0.arena() {
                write.gather(&parts, &mut arena.slot(Flow::ToServer, slot));
                (header.in_slot, parts) = (Some(bytes as u32), Vec::new());
            }
            let mut packed = Packed { write, header, parts };
            if uses_cache && bytes >= LEAST_CACHED_BYTES {
                return Some(self.hash(packed, slot));
            }
            self.0.with_machine(|machine| machine.uploads.note_packed(slot, &mut packed));
            return Some((packed, Body::Parts));
        }
    }

    /// Gives a chunk its hash and its slot.
    fn hash(&self, mut packed: Packed, slot: usize) -> (Packed, Body) {
        let data = gather(&packed);
        let hash = content::hash(&data);
        packed.header.content_hash = Bytes::copy_from_slice(&hash);
        let may_be_cached = self.0.with_machine(|machine| {
            machine.uploads.note_packed(slot, &mut packed);
            machine.uploads.cached.add(slot, hash)
        });
        (packed, if may_be_cached { Body::Nothing } else { Body::Gathered(data) })
    }

    /// Returns the frame for a chunk, and how many bytes of data go with it.
    fn encode(&self, packed: &Packed, body: Body, encoder: &mut Encoder) -> (Bytes, usize) {
        let (header, len) = (&packed.header, runs::bytes(&packed.parts));
        match body {
            Body::Nothing => (encoder.chunk(header, 0, |_| ()), 0),
            _ if !self.0.throughput().is_some_and(|link| link.should_compress(len)) => {
                (encode_raw(packed, encoder), len + header.in_slot.unwrap_or(0) as usize)
            }
            Body::Parts => encoder.compressed_chunk(header, &gather(packed)),
            Body::Gathered(data) => encoder.compressed_chunk(header, &data),
        }
    }

    fn store(&self, chunk: &mut Chunk, read: &Transfer) -> io::Result<()> {
        let on_wire = chunk.encoded_len();
        lane::expand(chunk)?;
        let data = match self.0.arena().zip(chunk.in_slot.filter(|_| chunk.data.is_empty())) {
            Some((arena, len)) => arena
                .slot(Flow::ToClient, chunk.slot as usize)
                .as_bytes()
                .slice(0..CHUNK_BYTES.min(len as usize)),
            None => chunk.data[..].into(),
        };
        let _span = trace::wire("chunk in", data.len());
        stats::add_to(read.call, |cost| cost.received += on_wire + data.len() - chunk.data.len());
        read.store(chunk.offset as usize, &chunk.runs, data)
    }
}

fn gather(Packed { write, parts, .. }: &Packed) -> BytesMut {
    let mut data = BytesMut::with_capacity(runs::bytes(parts));
    write.gather(parts, &mut data);
    data
}

/// A chunk that is sent again in parts must be the same each time, so that is always made this way.
fn encode_raw(Packed { write, header, parts }: &Packed, encoder: &mut Encoder) -> Bytes {
    encoder.chunk(header, runs::bytes(parts), |out| write.gather(parts, out))
}

impl<O: Owner> Endpoint for Chunks<O> {
    fn next_chunk(&self, encoder: &mut Encoder) -> Option<Bytes> {
        if let Some(landed) = self.0.with_machine(|machine| machine.downloads.take_confirmations()) {
            return Some(encoder.chunk(&Chunk { landed, ..Chunk::default() }, 0, |_| ()));
        }
        let started = trace::now();
        let (packed, body) = self.pack_next()?;
        let (frame, bytes) = self.encode(&packed, body, encoder);
        if !packed.header.content_hash.is_empty() {
            self.0.with_machine(|machine| {
                machine.uploads.cached.note_data_sent(packed.header.slot as usize, bytes)
            });
        }
        stats::add_to(packed.write.call, |cost| cost.sent += bytes + packed.header.encoded_len());
        let _span = trace::wire("chunk out", bytes).since(started);
        Some(frame)
    }

    fn chunk_again(&self, slot: usize, generation: u64, encoder: &mut Encoder) -> Option<Bytes> {
        let packed = self.0.with_machine(|machine| machine.uploads.sent(slot, generation))?;
        Some(encode_raw(&packed, encoder))
    }

    fn throughput(&self) -> Option<&Throughput> {
        self.0.throughput()
    }

    fn received(&self) -> Vec<u64> {
        self.0.with_machine(|machine| machine.downloads.stored())
    }

    fn deliver(&self, mut chunk: Chunk) -> io::Result<()> {
        let is_heartbeat = chunk.transfer.is_none();
        if is_heartbeat || !self.0.with_machine(|machine| machine.downloads.arrive(&chunk))? {
            return Ok(());
        }
        // A read that has failed may still have chunks on their way.
        if let Some(read) = self.0.with_machine(|machine| machine.commands.transfer(chunk.transfer).cloned())
        {
            self.store(&mut chunk, &read)?;
            if read.has_all_chunks() {
                self.0.note_read_stored();
            }
        }
        self.0.with_machine(|machine| machine.downloads.note_stored(&chunk));
        Ok(())
    }
}
