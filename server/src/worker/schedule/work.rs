//! What a command does, with its objects resolved and its ranges checked.

use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::v1::Marker;

use crate::driver::{Location, Memory, Range};
use crate::worker::function::Call;

pub enum Work {
    Marker(Marker),
    Finish,
    Launch(Call, Range),
    Copy {
        from: Location,
        to: Location,
    },
    Fill(Location, Bytes),
    Migrate(Vec<Arc<Memory>>, u64),
    /// A small read, whose bytes go back with its `Done`.
    Read(Location),
    /// A small write, whose bytes came with it.
    Write(Location, Bytes),
    /// A read in chunks.
    Download {
        from: Location,
        deferred: bool,
    },
    /// A write in chunks.
    Upload {
        to: Location,
        deferred: bool,
    },
}

impl Work {
    /// The driver keeps a buffer alive for its commands, but not shared virtual memory.
    pub(super) fn uses_svm(&self) -> bool {
        match self {
            Self::Marker(_) | Self::Finish | Self::Migrate(..) => false,
            Self::Launch(call, _) => call.uses_svm(),
            Self::Copy { from, to } => from.uses_svm() || to.uses_svm(),
            Self::Fill(at, _)
            | Self::Read(at)
            | Self::Write(at, _)
            | Self::Download { from: at, .. }
            | Self::Upload { to: at, .. } => at.uses_svm(),
        }
    }

    pub(super) fn is_chunked(&self) -> bool {
        matches!(self, Self::Download { .. } | Self::Upload { .. })
    }

    /// The bytes that the worker holds for it outside the staging pools.
    pub(super) fn inline_bytes(&self) -> usize {
        match self {
            Self::Read(at) | Self::Write(at, _) => at.extent().bytes(),
            _ => 0,
        }
    }
}
