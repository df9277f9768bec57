//! The worker's side of the command stream: the batch of notices that is being filled, and the batches that the
//! client has not acknowledged.

use std::io;

use bytes::Bytes;
use telecl_proto::batch::Batch;
use telecl_proto::limits::SLOTS;
use telecl_proto::link::frame;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Command, Freed, Notice};

use crate::worker::schedule::Urgency;

/// A batch that nobody waits for is sent once it has this size.
const BATCH_BYTES: usize = 64 << 10;

/// Patches and kernels' output wait while this much is unacknowledged.
const KEPT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum TransportState {
    Disconnected,
    /// Earlier frames are waiting for the client to read.
    Blocked,
    Open,
}

/// The I/O beneath a [`NoticeStream`].
pub trait Transport {
    /// Sends a frame without waiting. A frame may be lost with its connection, or for lack of one.
    fn send(&mut self, frame: Bytes);
    fn state(&self) -> TransportState;
    /// The next part of what kernels have printed.
    fn take_output(&mut self) -> Option<Vec<u8>>;
    /// Lines that say why something was refused. They go ahead of the next notice, and so of the error that they explain.
    fn take_refusals(&mut self) -> Vec<String> {
        Vec::new()
    }
    /// Leaves such a line for a `limit` on the number of `what`.
    fn explain_limit(_limit: usize, _what: &'static str) {}
}

pub struct NoticeStream<T> {
    pub transport: T,
    sequencer: Sequencer,
    /// Whether the client may be waiting for something in the open batch.
    is_awaited: bool,
    /// The slots that the next batch gives back to the client.
    freed: Vec<u32>,
}

impl<T: Transport> NoticeStream<T> {
    pub fn new(transport: T) -> Self {
        Self { transport, sequencer: Sequencer::default(), is_awaited: false, freed: Vec::new() }
    }

    /// Sends what a new connection over a network starts with.
    pub fn connect(&mut self) {
        self.sequencer.connect(|frame| self.transport.send(frame));
    }

    /// Sends all unacknowledged batches, which is how a connection through shared memory starts.
    pub fn resend(&mut self) {
        self.sequencer.kept().for_each(|frame| self.transport.send(frame));
    }

    /// Takes a message of `bytes` from the client, and returns the commands that have not come before.
    pub(super) fn take(&mut self, batch: Batch<Command>, bytes: usize) -> io::Result<Vec<Command>> {
        self.sequencer.take(batch, bytes, |frame| self.transport.send(frame))
    }

    pub(super) fn push(&mut self, body: Body, urgency: Urgency) {
        self.is_awaited |= urgency == Urgency::Awaited;
        for line in self.transport.take_refusals() {
            self.is_awaited = true;
            self.sequencer.push(&Notice { body: Some(Body::Refusal(line)) });
        }
        self.sequencer.push(&Notice { body: Some(body) });
    }

    /// A few freed slots wait for more, unless the pool `is_crowded`: the client may then have no others to use.
    pub(super) fn add_freed(&mut self, slots: Vec<u32>, is_crowded: impl FnOnce() -> bool) {
        self.freed.extend(slots);
        self.is_awaited |= self.freed.len() >= SLOTS / 16 || (!self.freed.is_empty() && is_crowded());
    }

    /// Sends the open batch if it is due. The batch is kept for later connections until it is acknowledged.
    pub(super) fn flush(&mut self) {
        if !self.is_awaited && !self.sequencer.owes_acknowledgement() && self.open_bytes() < BATCH_BYTES {
            return;
        }
        if !self.freed.is_empty() {
            let slots = std::mem::take(&mut self.freed);
            self.push(Body::Freed(Freed { slots }), Urgency::Quiet);
        }
        self.is_awaited = false;
        self.sequencer.transmit(|frame| self.transport.send(frame));
    }

    /// Sends the open batch. Returns the encoded batches that the client has not acknowledged, and the number of the last
    /// that it has sent.
    pub fn unacknowledged(&mut self) -> (Vec<Bytes>, u64) {
        self.is_awaited = true;
        self.flush();
        (self.sequencer.kept().map(|kept| frame::message(&kept)).collect(), self.sequencer.received())
    }

    /// Sends the next part of what kernels have printed. Returns whether there was any.
    pub fn send_output(&mut self) -> bool {
        let Some(text) = self.transport.take_output() else { return false };
        self.push(Body::Output(text.into()), Urgency::Awaited);
        self.flush();
        true
    }

    /// Whether the client keeps up well enough to be sent more output and patches.
    pub(super) fn has_room(&self) -> bool {
        self.unacknowledged_bytes() < KEPT_BYTES && self.transport.state() == TransportState::Open
    }

    pub(super) fn open_bytes(&self) -> usize {
        self.sequencer.open_bytes()
    }

    pub(super) fn unacknowledged_bytes(&self) -> usize {
        self.sequencer.kept_bytes()
    }
}
