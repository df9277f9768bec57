//! Tells the client what has happened, in an order that it can rely on. A kernel's output, and its changes to twinned
//! memory, are sent before the notice that it has finished.

use telecl_proto::v1::notice::Body;

use super::notice_stream::{NoticeStream, Transport};
use super::objects::Objects;
use crate::worker::schedule::{DriverQueue, PendingNotice, Schedule, Urgency};

/// A search for changes pauses when the open batch has this size, which is worth sending.
const PATCH_BATCH_BYTES: usize = 256 << 10;

/// This keeps a run of small reads from growing into one huge message.
const LARGEST_BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Reporter {
    /// The notices that wait until output and patches have been sent.
    held: Vec<PendingNotice>,
}

impl Reporter {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Takes the schedule's notices if they are due, unless earlier ones are still held.
    pub fn collect(&mut self, schedule: &mut Schedule<impl DriverQueue>, objects: &mut impl Objects) {
        if self.held.is_empty() && !objects.is_searching() {
            objects.start_search(schedule.take_notices(&mut self.held));
        }
    }

    /// Sends output and patches while the client keeps up, and after the last of them the held notices. Returns
    /// whether it got that far. Without held notices, it looks for output only if it `polls_output`.
    pub fn send(
        &mut self,
        objects: &mut impl Objects,
        stream: &mut NoticeStream<impl Transport>,
        polls_output: bool,
    ) -> bool {
        let mut is_printing = polls_output || !self.held.is_empty();
        while is_printing && stream.has_room() {
            is_printing = stream.send_output();
        }
        let mut may_search = objects.is_searching() && stream.has_room();
        while may_search && stream.open_bytes() < PATCH_BATCH_BYTES {
            may_search = objects.continue_search(|patch| stream.push(Body::Patch(patch), Urgency::Awaited))
                && objects.is_searching();
        }
        if objects.is_searching() || (is_printing && !self.held.is_empty()) {
            return false;
        }
        for PendingNotice { body, urgency } in self.held.drain(..) {
            stream.push(body, urgency);
            if stream.open_bytes() > LARGEST_BATCH_BYTES {
                stream.flush();
            }
        }
        true
    }
}
