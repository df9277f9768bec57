//! What the machine is told of a worker and of the connection to it.

use std::time::Duration;

use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::notice;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Medium {
    Network,
    /// It cannot stall, and the front ends a worker that hangs, so it needs no heartbeats.
    SharedMemory,
}

/// Which of the session's commands a new worker's snapshot has.
#[derive(Clone, Copy, PartialEq)]
pub enum Since {
    /// All from before the pause. The machine must be settled.
    Pause,
    /// All that the old worker has acknowledged. The others are sent again. The machine must be settled.
    Parking,
    /// Those from before the log, which is now replayed.
    Checkpoint,
}

/// A worker that has restored the session's snapshot, and the state of the connection that brought it there.
pub struct Successor {
    pub sequencer: Sequencer,
    pub medium: Medium,
    pub resume_for: Duration,
    pub allowance: Option<u64>,
    /// What it has sent meanwhile for the session.
    pub notices: Vec<notice::Body>,
}
