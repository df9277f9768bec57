//! Numbering, keeping and acknowledging the batches of one side of a session. No I/O.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use prost::Message;
use prost::encoding::{message, uint64};

use crate::link::frame;

// `CommandBatch` and `NoticeBatch` number their fields alike, so that one encoder serves both.
const SEQUENCE_FIELD: u32 = 1;
const ACKNOWLEDGED_FIELD: u32 = 2;
const ITEM_FIELD: u32 = 3;

/// Once this much has arrived unacknowledged, an acknowledgement goes out by itself.
const ACKNOWLEDGE_BYTES: usize = 256 << 10;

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
}

impl Sequencer {
    /// Adds a command or a notice to the open batch, and returns its encoded size.
    pub fn push(&mut self, item: &impl Message) -> usize {
        if self.open.is_empty() {
            frame::begin(&mut self.open);
        }
        let before = self.open.len();
        message::encode(ITEM_FIELD, item, &mut self.open);
        self.open.len() - before
    }

    pub fn open_bytes(&self) -> usize {
        self.open.len()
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

    /// Notes a batch of `bytes` from the peer. Returns whether its contents are new.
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
