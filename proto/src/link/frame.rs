//! gRPC's message framing: a flag byte, a big-endian length, and the message.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::Message;

const HEADER_BYTES: usize = 5;

/// Starts a frame in an empty buffer. The message is appended after it.
pub fn begin(buffer: &mut BytesMut) {
    buffer.put_bytes(0, HEADER_BYTES);
}

/// Takes the finished frame out of the buffer.
pub fn end(buffer: &mut BytesMut) -> Bytes {
    end_before(buffer, 0)
}

/// Takes the start of a frame out of the buffer. The message goes on for `rest` bytes after it.
pub(super) fn end_before(buffer: &mut BytesMut, rest: usize) -> Bytes {
    let length = (buffer.len() - HEADER_BYTES + rest) as u32;
    buffer[1..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    buffer.split().freeze()
}

/// Makes the frame for a whole message.
pub fn of(message: &impl Message) -> Bytes {
    let mut buffer = BytesMut::with_capacity(HEADER_BYTES + message.encoded_len());
    begin(&mut buffer);
    message.encode_raw(&mut buffer);
    end(&mut buffer)
}

/// Returns the encoded message that a frame holds.
pub fn message(frame: &Bytes) -> Bytes {
    frame.slice(HEADER_BYTES..)
}

/// Finds messages in a stream of bytes. A message that arrives in one piece is not copied.
pub struct Deframer {
    limit: usize,
    /// The start of a frame whose end has not come.
    partial: BytesMut,
    /// The bytes that follow `partial`.
    rest: Bytes,
}

impl Deframer {
    pub fn new(limit: usize) -> Self {
        Self { limit, partial: BytesMut::new(), rest: Bytes::new() }
    }

    /// Supplies more bytes. Call it only after `next_message` has returned `None`.
    pub fn feed(&mut self, part: Bytes) {
        debug_assert!(self.rest.is_empty());
        self.rest = part;
    }

    pub fn next_message(&mut self) -> io::Result<Option<Bytes>> {
        if self.partial.is_empty() {
            let size = self.frame_size(&self.rest)?;
            if size <= self.rest.len() {
                return Ok(Some(self.rest.split_to(size).slice(HEADER_BYTES..)));
            }
        }
        loop {
            let missing = self.frame_size(&self.partial)? - self.partial.len();
            if missing == 0 {
                let mut frame = std::mem::take(&mut self.partial);
                frame.advance(HEADER_BYTES);
                return Ok(Some(frame.freeze()));
            }
            if self.rest.is_empty() {
                return Ok(None);
            }
            self.partial.put(self.rest.split_to(missing.min(self.rest.len())));
        }
    }

    /// The size of the frame at the start of `bytes`. While its header is incomplete, this is the header's size.
    fn frame_size(&self, bytes: &[u8]) -> io::Result<usize> {
        let Some(&[flag, a, b, c, d]) = bytes.first_chunk() else { return Ok(HEADER_BYTES) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if flag != 0 {
            Err(io::Error::other("a compressed message arrived"))
        } else if length > self.limit {
            Err(io::Error::other(format!("a message of {length} bytes is over the limit of {}", self.limit)))
        } else {
            Ok(HEADER_BYTES + length)
        }
    }
}
