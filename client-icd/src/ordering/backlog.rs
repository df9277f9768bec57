//! Keeps a queue from getting far ahead of its device. The worker stops reading a session's commands when it holds too
//! many, which would delay every queue. So the thread that feeds a long backlog waits in the client instead.

use std::collections::VecDeque;
use std::sync::Arc;

use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::argument::Value;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Enqueue, Read};

use crate::session::Completion;

/// A marker follows each stretch of this much load, and its end shows that the device has got that far.
const STRETCH: usize = 8 << 10;

/// The most stretches that may be unfinished when a call returns.
const STRETCHES: usize = 4;

#[derive(Default)]
pub struct Backlog {
    /// The load since the latest marker.
    load: usize,
    markers: VecDeque<Arc<Completion>>,
}

impl Backlog {
    /// Counts a command. If the queue `was_idle`, the count starts again with it.
    pub fn add(&mut self, command: &Enqueue, was_idle: bool) {
        self.add_bytes(held_bytes(command), was_idle);
    }

    /// The same, for a command of which the worker holds this many bytes.
    pub fn add_bytes(&mut self, bytes: usize, was_idle: bool) {
        self.load = load(bytes) + if was_idle { 0 } else { self.load };
    }

    /// Counts the steps of a replay that has just been added.
    pub fn add_load(&mut self, load: usize) {
        self.load += load;
    }

    /// Ends a stretch that is long enough with a `marker`. Returns an earlier marker, if the caller must wait for it.
    pub fn pace(&mut self, marker: impl FnOnce() -> Arc<Completion>) -> Option<Arc<Completion>> {
        if self.load < STRETCH {
            return None;
        }
        self.load = 0;
        self.markers.push_back(marker());
        (self.markers.len() > STRETCHES).then(|| self.markers.pop_front()).flatten()
    }
}

/// The load of these commands together.
pub fn load_of(commands: &[Enqueue]) -> usize {
    commands.iter().map(|command| load(held_bytes(command))).sum()
}

fn load(held_bytes: usize) -> usize {
    1 + held_bytes / 1024
}

fn held_bytes(command: &Enqueue) -> usize {
    let bytes = match &command.work {
        Some(Work::Write(write)) => write.data.as_ref().map_or(0, |data| data.len()),
        Some(Work::Read(Read { region: Some(region), .. })) => {
            Some(<[usize; 3]>::from(*region).iter().product())
                .filter(|&bytes| bytes <= INLINE_BYTES)
                .unwrap_or(0)
        }
        Some(Work::Launch(launch)) => (launch.kernel.iter().flat_map(|kernel| &kernel.arguments))
            .map(|argument| if let Some(Value::Data(data)) = &argument.value { data.len() } else { 0 })
            .sum(),
        Some(Work::PackedLaunch(packed)) => packed.len(),
        _ => 0,
    };
    bytes + 16 * (command.wait_for.len() + command.writes.len())
}
