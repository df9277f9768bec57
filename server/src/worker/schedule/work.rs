//! What a command does, with its objects resolved and its ranges checked.

use bytes::Bytes;
use telecl_proto::mirror::runs::Runs;
use telecl_proto::v1::Marker;

use super::chunked::{Download, Upload};
use super::driver::{DriverLaunch, DriverLocation, DriverQueue};
use super::mirror::Mirror;
use super::rules::Kind;
use crate::meter::Meter;

pub enum Work<Q: DriverQueue> {
    Marker(Marker),
    Finish,
    Launch(Q::Launch),
    Copy {
        from: Q::Location,
        to: Q::Location,
    },
    Fill {
        to: Q::Location,
        pattern: Bytes,
    },
    Migrate {
        what: Q::Migration,
        uses_svm: bool,
    },
    /// A small read, whose bytes go back in its `Done` notice.
    Read {
        from: Q::Location,
        answer: Answer,
    },
    /// A small write, whose bytes came with the command. It is sparse if it has `runs`.
    Write {
        to: Q::Location,
        data: Bytes,
        runs: Option<Runs>,
        mirror: Option<Mirror>,
    },
    Download(Download<Q::Location>),
    Upload(Upload<Q::Location>),
}

/// What the `Done` notice of a small read has.
pub enum Answer {
    Bytes,
    /// Those that the client's copy lacks.
    Changes(Mirror),
    Digests,
}

impl<Q: DriverQueue> Work<Q> {
    pub(super) fn kind(&self) -> Kind {
        match self {
            Self::Launch(_) => Kind::Launch,
            Self::Copy { .. } | Self::Fill { .. } => Kind::CopyOrFill,
            Self::Read { .. } | Self::Write { .. } | Self::Download(_) | Self::Upload(_) => {
                Kind::HostTransfer
            }
            Self::Marker(_) | Self::Finish | Self::Migrate { .. } => Kind::Other,
        }
    }

    /// Whether it counts as device time, and waits for the session's turn.
    pub(super) fn occupies_device(&self) -> bool {
        matches!(self.kind(), Kind::Launch | Kind::CopyOrFill)
    }

    /// The driver keeps a buffer alive for its commands, but not SVM, so the worker must keep this work until it
    /// has finished.
    pub(super) fn uses_svm(&self) -> bool {
        match self {
            Self::Marker(_) | Self::Finish => false,
            Self::Migrate { uses_svm, .. } => *uses_svm,
            Self::Launch(launch) => launch.uses_svm(),
            Self::Copy { from, to } => from.uses_svm() || to.uses_svm(),
            Self::Fill { to: at, .. }
            | Self::Read { from: at, .. }
            | Self::Write { to: at, .. }
            | Self::Download(Download { from: at, .. })
            | Self::Upload(Upload { to: at, .. }) => at.uses_svm(),
        }
    }

    /// A sparse transfer in chunks counts as its whole range.
    pub(super) fn count_bytes(&self, meter: &Meter) {
        match self {
            Self::Read { answer: Answer::Digests, .. } => {}
            Self::Read { from, .. } | Self::Download(Download { from, .. }) => {
                meter.count_out(from.extent().bytes())
            }
            Self::Write { data, .. } => meter.count_in(data.len()),
            Self::Upload(Upload { to, .. }) => meter.count_in(to.extent().bytes()),
            _ => {}
        }
    }

    pub(super) fn is_chunked(&self) -> bool {
        matches!(self, Self::Download(_) | Self::Upload(_))
    }

    /// The bytes that the worker holds for it outside the staging pools.
    pub(super) fn inline_bytes(&self) -> usize {
        match self {
            Self::Read { from, .. } => from.extent().bytes(),
            Self::Write { data, .. } => data.len(),
            Self::Launch(launch) => launch.value_bytes(),
            _ => 0,
        }
    }

    pub(super) fn mirror(&self) -> Option<&Mirror> {
        match self {
            Self::Read { answer: Answer::Changes(mirror), .. } => Some(mirror),
            Self::Write { mirror, .. }
            | Self::Download(Download { mirror, .. })
            | Self::Upload(Upload { mirror, .. }) => mirror.as_ref(),
            _ => None,
        }
    }
}
