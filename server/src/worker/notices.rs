//! The batch of notices that is waiting to go to the client.

use std::io;

use telecl_proto::limits::CHUNK_CREDITS;
use telecl_proto::link::Link;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::Notice;
use telecl_proto::v1::notice::Body;

/// A batch that nobody waits for leaves at this size.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Notices {
    pub sequencer: Sequencer,
    awaited: bool,
    credit: u32,
}

impl Notices {
    /// Adds a notice that leaves with the next `flush`.
    pub fn push(&mut self, body: Body) {
        self.awaited = true;
        self.push_quietly(body);
    }

    /// Adds a notice that may wait for a later one.
    pub fn push_quietly(&mut self, body: Body) {
        self.sequencer.push(&Notice { body: Some(body) });
    }

    /// A little credit can wait: the client has plenty left, or more is about to come free.
    pub fn add_credit(&mut self, chunks: u32) {
        self.credit += chunks;
        self.awaited |= self.credit >= CHUNK_CREDITS / 8;
    }

    /// Sends the batch if it is due.
    pub fn flush(&mut self, link: &Link) -> io::Result<()> {
        if !self.awaited
            && !self.sequencer.owes_acknowledgement()
            && self.sequencer.open_bytes() < BATCH_BYTES
        {
            return Ok(());
        }
        if self.credit > 0 {
            let credit = std::mem::take(&mut self.credit);
            self.push_quietly(Body::Credit(credit));
        }
        self.awaited = false;
        link.send(self.sequencer.seal())
    }
}
