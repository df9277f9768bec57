//! What the schedule has to tell the client, and the twinned memory that must first be searched for changes.

use telecl_proto::v1::Span;
use telecl_proto::v1::notice::Body;

/// With more notices or spans than this, a search is not put off any longer.
const MOST_PUT_OFF: usize = 4096;

/// How soon a notice must be sent.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Urgency {
    /// The client may be waiting for it.
    #[default]
    Awaited,
    /// Nobody waits for it, so it may travel with a later one.
    Quiet,
}

pub struct PendingNotice {
    pub body: Body,
    pub urgency: Urgency,
}

/// Twinned memory that commands may have written.
#[derive(Default)]
pub struct Written {
    pub spans: Vec<Span>,
    /// The kinds of slab that may have been written anywhere, one bit each.
    pub kinds: u32,
}

impl Written {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.kinds == 0
    }
}

#[derive(Default)]
pub struct PendingNotices {
    notices: Vec<PendingNotice>,
    is_awaited: bool,
    written: Written,
}

impl PendingNotices {
    pub fn push(&mut self, body: Body, urgency: Urgency) {
        self.is_awaited |= urgency == Urgency::Awaited;
        self.notices.push(PendingNotice { body, urgency });
    }

    pub fn note_written(&mut self, written: Written) {
        self.written.kinds |= written.kinds;
        // A stream of launches names the same spans again and again.
        if !self.written.spans.ends_with(&written.spans) {
            self.written.spans.extend(written.spans);
        }
    }

    /// Has all quiet notices sent now, by adding an awaited one that says nothing.
    pub fn request_report(&mut self) {
        self.push(Body::Freed(Default::default()), Urgency::Awaited);
    }

    /// Quiet notices wait if sending them would cost a search, so that one search serves many commands.
    pub fn are_due(&self) -> bool {
        let are_many = self.notices.len().max(self.written.spans.len()) > MOST_PUT_OFF;
        self.is_awaited || are_many || (self.written.is_empty() && !self.notices.is_empty())
    }

    /// Moves the notices to `out` if they are due, and returns what to search before they are sent.
    pub fn take(&mut self, out: &mut Vec<PendingNotice>) -> Written {
        if !self.are_due() {
            return Written::default();
        }
        self.is_awaited = false;
        out.append(&mut self.notices);
        std::mem::take(&mut self.written)
    }
}
