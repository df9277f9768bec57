//! Sizes and times that both sides must agree on.

use std::time::Duration;

/// A transfer up to this size travels in the command stream.
pub const INLINE_BYTES: usize = 64 << 10;

/// The most bytes in one chunk on a lane, and so the size of a staging slot.
pub const CHUNK_BYTES: usize = 256 << 10;

/// The number of staging slots in each direction, and so the most chunks that may be in flight.
pub const SLOTS: usize = 128;

/// The most windows that a session may make in its life, since the worker never reuses their addresses.
pub const WINDOW_COUNT: usize = 16 << 10;

/// The most lanes in one session.
pub const LANES: usize = 8;

/// The largest command or reply: a program's source with its headers, or its binaries.
pub const PAYLOAD_BYTES: usize = 256 << 20;

/// The largest batch: one such payload, and the small commands that share its batch.
pub const MESSAGE_BYTES: usize = PAYLOAD_BYTES + (16 << 20);

/// The shortest chunk, but for the last, into which a long command is cut for the cache.
pub const COMMAND_CHUNK_BYTES: usize = 16 << 10;

/// The most files that one build may include. The folder in which they are staged on the server may hold as many
/// stubs and folders again.
pub const INCLUDED_FILES: usize = 20_000;

/// The most bytes of files that one build may send. The rest of the payload is left for its options.
pub const INCLUDED_BYTES: usize = PAYLOAD_BYTES - (1 << 20);

/// Slabs of shared virtual memory start on a multiple of this, the largest page size in use.
pub const SLAB_ALIGNMENT: usize = 64 << 10;

/// How often each side shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// A client replaces a connection that has been silent for this long.
pub const STALL: Duration = Duration::from_secs(4);

/// Both sides wait this much longer than `resume_for`, since an outage may begin up to a heartbeat after the last
/// thing that was heard, and connecting again takes time too.
pub const RESUME_GRACE: Duration = Duration::from_secs(2);

/// The most unfinished events that a command may wait for.
pub const WAIT_LIST: usize = 1 << 18;

/// The most commands in a command buffer, and the most bytes that they may take with their arguments.
pub const RECORDED_COMMANDS: usize = 1 << 16;
pub const RECORDED_BYTES: usize = 64 << 20;

/// The front ends a worker that is silent for this long.
pub const SILENCE: Duration = Duration::from_secs(10);

/// Returns how many lanes this machine's cores can keep busy. Each lane needs a core on both sides, and the program
/// and a CPU device need cores too.
pub fn useful_lanes() -> usize {
    (cores() / 2).clamp(1, LANES)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The most bytes of each text in a `Job`.
pub const JOB_TEXT_BYTES: usize = 128;
