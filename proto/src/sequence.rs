//! Numbering, keeping and acknowledging the batches of one side of a session. This does no I/O.

use std::collections::VecDeque;
use std::io;

use bytes::{Bytes, BytesMut};
use prost::Message;
use prost::encoding::{message, uint64};

use crate::batch::Batch;
use crate::limits::MESSAGE_BYTES;
use crate::link::frame;
use crate::packed_launch::PlainCommand;
use crate::parts::{self, Assembler};
use crate::v1::{Control, Receipt};

// `CommandBatch` and `NoticeBatch` number their fields alike, so that one encoder serves both.
const SEQUENCE_FIELD: u32 = 1;
const ACKNOWLEDGED_FIELD: u32 = 2;
pub const ITEM_FIELD: u32 = 3;

/// Once this many bytes have arrived unacknowledged, an acknowledgement is sent without waiting for a batch to carry
/// it.
const ACKNOWLEDGE_BYTES: usize = 256 << 10;

/// A batch up to this size is first sent whole, which saves copying it on both sides.
const WHOLE_BYTES: usize = 512 << 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("batch {got} arrived when {expected} was due")]
    Gap { expected: u64, got: u64 },
    #[error("batch {0} was acknowledged but never sent")]
    NeverSent(u64),
}

#[derive(Default)]
pub struct Sequencer {
    /// The batch being filled, as a gRPC frame.
    open: BytesMut,
    sent: u64,
    /// The last batches sent, which the peer has not acknowledged.
    kept: VecDeque<Bytes>,
    kept_bytes: usize,
    received: u64,
    unacknowledged_bytes: usize,
    parts: Assembler,
    peer: Peer,
}

/// What is known of the other side.
#[derive(Clone, Copy, Default, PartialEq)]
enum Peer {
    /// The peer has never sent a receipt, so it may be of a release that has none.
    #[default]
    Plain,
    /// The peer's receipt has yet to arrive on this connection. Until it does, new batches are kept and not sent.
    Awaited,
    /// The peer's receipt has arrived on this connection.
    Ready,
}

impl Sequencer {
    /// Adds a command or a notice to the open batch, and returns its encoded size.
    pub fn push(&mut self, item: &impl Message) -> usize {
        self.push_with(|out| message::encode(ITEM_FIELD, item, out))
    }

    #[inline]
    pub fn push_plain_launch(&mut self, command: PlainCommand) -> usize {
        self.push_with(|out| command.encode(ITEM_FIELD, out))
    }

    fn push_with(&mut self, encode: impl FnOnce(&mut BytesMut)) -> usize {
        if self.open.is_empty() {
            frame::begin(&mut self.open);
        }
        let before = self.open.len();
        encode(&mut self.open);
        self.open.len() - before
    }

    pub fn open_bytes(&self) -> usize {
        self.open.len()
    }

    /// The number of the last batch that has come from the peer.
    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes
    }

    /// The batches to send again on a new connection.
    pub fn kept(&self) -> impl Iterator<Item = Bytes> {
        self.kept.iter().cloned()
    }

    pub fn owes_acknowledgement(&self) -> bool {
        self.unacknowledged_bytes >= ACKNOWLEDGE_BYTES
    }

    /// Closes the open batch and returns its frame. With nothing pushed, that is a heartbeat.
    pub fn seal(&mut self) -> Bytes {
        let numbered = !self.open.is_empty();
        if numbered {
            self.sent += 1;
            uint64::encode(SEQUENCE_FIELD, &self.sent, &mut self.open);
        } else {
            frame::begin(&mut self.open);
        }
        uint64::encode(ACKNOWLEDGED_FIELD, &self.received, &mut self.open);
        self.unacknowledged_bytes = 0;
        let sealed = frame::end(&mut self.open);
        if numbered {
            self.kept_bytes += sealed.len();
            self.kept.push_back(sealed.clone());
        }
        sealed
    }

    /// Seals the open batch, and passes `send` the frames that are to be sent now. There may be none, or several.
    pub fn transmit(&mut self, mut send: impl FnMut(Bytes)) {
        let (is_numbered, sealed) = (!self.open.is_empty(), self.seal());
        match self.peer {
            Peer::Awaited if is_numbered => {}
            Peer::Ready if sealed.len() > WHOLE_BYTES => {
                parts::split(sealed, self.sent, &Receipt::default()).into_iter().for_each(send)
            }
            _ => send(sealed),
        }
    }

    /// Passes `send` the frames with which a new connection over a network starts.
    pub fn connect(&mut self, mut send: impl FnMut(Bytes)) {
        let receipt = Some(self.parts.receipt(Vec::new()));
        send(frame::of(&Control { acknowledged: self.received, receipt, ..Control::default() }));
        match self.peer {
            Peer::Plain => self.kept().for_each(send),
            _ => self.peer = Peer::Awaited,
        }
    }

    /// Takes a message from the peer, whose encoded size is `bytes`, and returns the items that are new. If the
    /// message is a receipt, `send` gets the frames that the peer lacks.
    pub fn take<T: Message + Default>(
        &mut self,
        mut batch: Batch<T>,
        mut bytes: usize,
        send: impl FnMut(Bytes),
    ) -> io::Result<Vec<T>> {
        if let Some(part) = batch.part.take() {
            let Some(whole) = self.parts.add(part, MESSAGE_BYTES)? else { return Ok(Vec::new()) };
            (bytes, batch) = (whole.len(), Batch::decode(whole).map_err(io::Error::other)?);
        }
        let is_new = self.receive(batch.sequence, batch.acknowledged, bytes).map_err(io::Error::other)?;
        if let Some(receipt) = batch.receipt
            && std::mem::replace(&mut self.peer, Peer::Ready) == Peer::Awaited
        {
            let numbered = (self.sent + 1 - self.kept.len() as u64..).zip(self.kept());
            numbered.flat_map(|(number, batch)| parts::split(batch, number, &receipt)).for_each(send);
        }
        Ok(if is_new { batch.items } else { Vec::new() })
    }

    /// Notes a batch from the peer, whose encoded size is `bytes`. Returns whether its contents are new.
    pub fn receive(&mut self, sequence: u64, acknowledged: u64, bytes: usize) -> Result<bool, SequenceError> {
        let outstanding =
            self.sent.checked_sub(acknowledged).ok_or(SequenceError::NeverSent(acknowledged))?;
        let done = self.kept.len().saturating_sub(outstanding as usize);
        self.kept_bytes -= self.kept.drain(..done).map(|batch| batch.len()).sum::<usize>();
        let expected = self.received + 1;
        if sequence > expected {
            return Err(SequenceError::Gap { expected, got: sequence });
        }
        // A repeat counts too: it shows that an acknowledgement was lost with a connection.
        self.unacknowledged_bytes += if sequence > 0 { bytes } else { 0 };
        self.received = self.received.max(sequence);
        Ok(sequence == expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_acknowledged_again() {
        let mut sequencer = Sequencer::default();
        for is_new in [true, false] {
            assert_eq!(sequencer.receive(1, 0, ACKNOWLEDGE_BYTES), Ok(is_new));
            assert!(sequencer.owes_acknowledgement());
            sequencer.seal();
        }
    }
}
