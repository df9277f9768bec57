//! What the schedule has to tell the client, and the twinned memory that must be searched first.

use telecl_proto::v1::Span;
use telecl_proto::v1::notice::Body;

/// Beyond this many notices or spans, a search is not put off any longer.
const PATIENCE: usize = 4096;

/// Twinned memory that commands may have written.
#[derive(Default)]
pub struct Written {
    pub spans: Vec<Span>,
    /// All slabs of these kinds.
    pub kinds: u32,
}

impl Written {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.kinds == 0
    }
}

#[derive(Default)]
pub struct News {
    /// Each with whether it is quiet.
    notices: Vec<(Body, bool)>,
    is_awaited: bool,
    written: Written,
}

impl News {
    pub fn push(&mut self, body: Body, quiet: bool) {
        self.is_awaited |= !quiet;
        self.notices.push((body, quiet));
    }

    pub fn note_written(&mut self, written: Written) {
        self.written.kinds |= written.kinds;
        // A stream of launches names the same spans again and again.
        if !self.written.spans.ends_with(&written.spans) {
            self.written.spans.extend(written.spans);
        }
    }

    /// Has the client hear of all that has ended.
    pub fn hurry(&mut self) {
        self.push(Body::Freed(Default::default()), false);
    }

    /// Quiet news waits, if it would cost a search: one search then serves many commands.
    pub fn is_due(&self) -> bool {
        let is_much = self.notices.len().max(self.written.spans.len()) > PATIENCE;
        self.is_awaited || is_much || (self.written.is_empty() && !self.notices.is_empty())
    }

    /// Moves the notices to `out` if they are due, and returns what to search before they are sent.
    pub fn take(&mut self, out: &mut Vec<(Body, bool)>) -> Written {
        if !self.is_due() {
            return Written::default();
        }
        self.is_awaited = false;
        out.append(&mut self.notices);
        std::mem::take(&mut self.written)
    }
}
