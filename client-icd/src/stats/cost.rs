//! What a call has cost, and the rows of the statistics that are not calls.

#[derive(Default, Clone, Copy)]
pub struct Cost {
    pub calls: usize,
    pub round_trips: usize,
    pub sent: usize,
    pub received: usize,
}

/// Listing a server's devices and opening a session.
pub const CONNECTING: &str = "(connecting)";
/// Transfers that had to wait for a user event, or for an earlier read of the same memory.
pub const DEFERRED: &str = "(deferred)";
/// What devices have written to memory that the host uses without mapping.
pub const PATCHES: &str = "(patches)";
/// Snapshots, by which a session has gone on with another worker.
pub const MOVES: &str = "(moves)";
/// Snapshots that the client keeps for fail-over.
pub const CHECKPOINTS: &str = "(checkpoints)";
/// What a merged context has sent to arrange transfers between its servers, and what the client has relayed.
pub const CROSSINGS: &str = "(crossings)";
