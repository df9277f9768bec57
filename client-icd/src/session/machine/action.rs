//! What the state machine asks its owner to do.

use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::v1::{ContextMessage, Id, Patch};

use super::commands::Tracked;
use super::transfer::Transfer;

/// Handle each before polling for the next: their order is what the program sees.
pub enum Action<T> {
    /// The device has started a command.
    Running(Id),
    /// A command has completed or failed. [Revoke](Transfer::revoke) its transfer before the program can see that.
    Finished {
        command: Tracked<T>,
        status: i32,
        times: Vec<u64>,
    },
    /// A device has changed memory that the host uses without mapping it.
    Patch(Patch),
    /// Kernels have printed this. Later commands finish only after `note_output_written`.
    Output(Bytes),
    ContextMessage(ContextMessage),
    /// A command has failed with this code after its call had returned.
    LateFailure(i32),
    /// A quota or a limit has refused something, for this reason.
    Refusal(String),
    /// The worker has given up on setting this proxy.
    Unreceived(Id),
    /// The server's operator wants the session to move.
    Move,
    /// The worker is about to park the session.
    CloseWindows,
    /// [Detach](Transfer::detach) this write from the program's memory. It is about to be sent.
    Detach(Arc<Transfer>),
    /// [Keep](Transfer::keep) the bytes of this write, which is about to be sent.
    Keep(Arc<Transfer>),
}
