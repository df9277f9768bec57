//! The batch of notices that is waiting to go to the client.

use telecl_proto::limits::SLOTS;
use telecl_proto::link::Link;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::notice::Body;
use telecl_proto::v1::{Freed, Notice};

use super::refusals;

/// A batch that nobody waits for leaves at this size.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Notices {
    pub sequencer: Sequencer,
    awaited: bool,
    freed: Vec<u32>,
}

impl Notices {
    /// Adds a notice that leaves with the next `flush`.
    pub fn push(&mut self, body: Body) {
        self.awaited = true;
        self.push_quietly(body);
    }

    /// Adds a notice that may wait for a later one.
    pub fn push_quietly(&mut self, body: Body) {
        for line in refusals::take_unsent() {
            self.awaited = true;
            self.sequencer.push(&Notice { body: Some(Body::Refusal(line)) });
        }
        self.sequencer.push(&Notice { body: Some(body) });
    }

    /// A few slots can wait for more, unless the pool `is_crowded`, so that they may be all that the client can use.
    pub fn add_freed(&mut self, slots: Vec<u32>, is_crowded: impl FnOnce() -> bool) {
        self.freed.extend(slots);
        self.awaited |= self.freed.len() >= SLOTS / 16 || (!self.freed.is_empty() && is_crowded());
    }

    /// Sends the batch if it is due. It is kept for the next connection if there is none, or if this one fails.
    pub fn flush(&mut self, link: Option<&Link>) {
        if !self.awaited
            && !self.sequencer.owes_acknowledgement()
            && self.sequencer.open_bytes() < BATCH_BYTES
        {
            return;
        }
        if !self.freed.is_empty() {
            let slots = std::mem::take(&mut self.freed);
            self.push_quietly(Body::Freed(Freed { slots }));
        }
        self.awaited = false;
        self.sequencer.transmit(|frame| _ = link.map(|link| link.send(frame)));
    }
}
