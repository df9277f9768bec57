//! What a command does, with its objects resolved and its ranges checked.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::mirror::runs::Runs;
use telecl_proto::mirror::{Digests, Sieve};
use telecl_proto::v1::Marker;

use super::{Download, Upload};
use crate::driver::{self, Location, Memory};
use crate::meter::Meter;
use crate::worker::function::Call;

pub enum Work {
    Marker(Marker),
    Finish,
    Launch(Call, driver::Range),
    Copy {
        from: Location,
        to: Location,
    },
    Fill(Location, Bytes),
    Migrate(Vec<Arc<Memory>>, u64),
    /// A small read, whose bytes go back with its `Done`.
    Read(Location, Option<Mirror>),
    /// A small write, whose bytes came with it. It is sparse if it has `runs`.
    Write {
        to: Location,
        data: Bytes,
        runs: Option<Runs>,
        mirror: Option<Mirror>,
    },
    /// A read in chunks, and whether it is deferred.
    Download(Download, bool),
    /// A write in chunks, likewise.
    Upload(Upload, bool),
}

/// The part of a slab's digests that stands for the client's side of a transfer.
pub struct Mirror {
    pub digests: Arc<Digests>,
    pub range: Range<usize>,
}

impl Mirror {
    pub fn forget(&self) {
        self.digests.forget(self.range.clone());
    }

    pub(super) fn sieve(&self) -> Sieve {
        Sieve::new(self.digests.clone(), self.range.clone())
    }

    /// Notes the runs that the client has sent, which are `packed`.
    pub(super) fn record(&self, runs: &[Range<usize>], mut packed: &[u8]) {
        for run in runs {
            self.digests
                .record(self.range.start + run.start, packed.split_off(..run.len()).unwrap_or_default());
        }
    }
}

impl Work {
    /// The driver keeps a buffer alive for its commands, but not a slab.
    pub(super) fn uses_svm(&self) -> bool {
        match self {
            Self::Marker(_) | Self::Finish => false,
            Self::Migrate(objects, _) => objects.iter().any(|memory| memory.is_over_svm()),
            Self::Launch(call, _) => call.uses_addresses(),
            Self::Copy { from, to } => from.uses_svm() || to.uses_svm(),
            Self::Fill(at, _)
            | Self::Read(at, _)
            | Self::Write { to: at, .. }
            | Self::Download(Download { from: at, .. }, _)
            | Self::Upload(Upload { to: at, .. }, _) => at.uses_svm(),
        }
    }

    /// A sparse transfer in chunks counts as its whole range.
    pub fn count_bytes(&self, meter: &Meter) {
        match self {
            Self::Read(from, _) | Self::Download(Download { from, .. }, _) => {
                meter.count_out(from.extent().bytes())
            }
            Self::Write { data, .. } => meter.count_in(data.len()),
            Self::Upload(Upload { to, .. }, _) => meter.count_in(to.extent().bytes()),
            _ => {}
        }
    }

    pub(super) fn is_chunked(&self) -> bool {
        matches!(self, Self::Download(..) | Self::Upload(..))
    }

    /// The bytes that the worker holds for it outside the staging pools.
    pub(super) fn inline_bytes(&self) -> usize {
        match self {
            Self::Read(at, _) => at.extent().bytes(),
            Self::Write { data, .. } => data.len(),
            Self::Launch(call, _) => call.data_bytes(),
            _ => 0,
        }
    }

    pub(super) fn mirror(&self) -> Option<&Mirror> {
        match self {
            Self::Read(_, mirror)
            | Self::Write { mirror, .. }
            | Self::Download(Download { mirror, .. }, _)
            | Self::Upload(Upload { mirror, .. }, _) => mirror.as_ref(),
            _ => None,
        }
    }
}
