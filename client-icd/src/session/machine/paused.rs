//! The program's commands that wait while a snapshot is taken.

use prost::Message;
use telecl_proto::v1::Command;
use telecl_proto::v1::command::Body;

use super::outbox::UNACKNOWLEDGED_BYTES;

/// The commands that no worker has yet.
#[derive(Default)]
pub struct Paused {
    pub commands: Vec<Command>,
    bytes: usize,
    /// Whether any does more than let go of something.
    pub has_work: bool,
}

impl Paused {
    /// Returns the command's encoded size.
    pub fn add(&mut self, command: Command) -> usize {
        let bytes = command.encoded_len();
        self.bytes += bytes + size_of::<Command>();
        self.has_work |= !matches!(command.body, Some(Body::Release(_) | Body::Disown(_)));
        self.commands.push(command);
        bytes
    }

    pub fn has_room(&self) -> bool {
        self.bytes <= UNACKNOWLEDGED_BYTES
    }
}
