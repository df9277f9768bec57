//! The worker's end of a read or a write.

use bytes::{Bytes, BytesMut};
use telecl_proto::raw::{RawBytes, RawBytesMut, Sink};

use super::staging::Slot;

/// It holds a transfer's bytes from its start, without gaps between rows.
pub enum HostMemory {
    Staged(Slot),
    Heap(Vec<u8>),
    /// Bytes that came in a command. They can only be written to the device.
    Received(Bytes),
}

impl HostMemory {
    pub fn bytes(&self) -> RawBytes<'_> {
        match self {
            Self::Staged(slot) => slot.bytes(),
            Self::Heap(bytes) => bytes[..].into(),
            Self::Received(bytes) => bytes[..].into(),
        }
    }

    /// The room for a read, which received bytes do not offer.
    pub fn bytes_mut(&mut self) -> Option<RawBytesMut<'_>> {
        let (start, len) = (self.target()?, self.bytes().len());
        // SAFETY: the memory is writable and has this length. The result borrows `self`, so no reference covers it.
        Some(unsafe { RawBytesMut::new(start, len) })
    }

    /// A copy of the first `len` bytes.
    pub fn to_bytes(&self, len: usize) -> Bytes {
        let mut copy = BytesMut::with_capacity(len);
        copy.append(self.bytes().slice(0..len));
        copy.freeze()
    }

    /// The address for the driver to read from.
    pub(super) fn source(&self) -> *const u8 {
        match self {
            Self::Staged(slot) => slot.pointer(),
            Self::Heap(bytes) => bytes.as_ptr(),
            Self::Received(bytes) => bytes.as_ptr(),
        }
    }

    /// The address for the driver to write to.
    pub(super) fn target(&mut self) -> Option<*mut u8> {
        match self {
            Self::Staged(slot) => Some(slot.pointer()),
            Self::Heap(bytes) => Some(bytes.as_mut_ptr()),
            Self::Received(_) => None,
        }
    }
}
