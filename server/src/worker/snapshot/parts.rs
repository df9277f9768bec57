//! Turns a snapshot's plan into its parts, a little at a time.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use telecl_proto::v1::{Contents, Obstacle, SnapshotPart};

use super::contents::{Read, Reader};
use super::packing::{CACHED_IN_A_PART, Packer};
use super::plan::{Plan, Replica, obstacle};
use crate::worker::bulk::Bulk;

/// The longest that a snapshot waits for the commands that are running. The program's new ones are held back meanwhile.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A part is full once it has this size. The program's own notices wait behind it.
const PART_BYTES: usize = 1 << 20;

const ID_BYTES: usize = 16;

/// The most pieces that one step hashes.
const STEP_PIECES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    /// There is nothing to do until the client asks.
    Idle,
    /// It waits for the device, which may not say when it has finished.
    Waiting,
    Moved,
}

pub struct Parts {
    plan: Plan,
    packer: Packer,
    reader: Reader,
    part: SnapshotPart,
    part_bytes: usize,
}

pub fn driver_failed(code: i32) -> Obstacle {
    obstacle(format!("the driver cannot read its memory (error {code})"))
}

impl Parts {
    pub fn new(plan: Plan, packer: Packer) -> Self {
        Self { plan, packer, reader: Reader::default(), part: SnapshotPart::default(), part_bytes: 0 }
    }

    /// Call it after each `fill`.
    pub fn take_full(&mut self) -> Option<SnapshotPart> {
        (self.part.is_last || self.part_bytes >= PART_BYTES).then(|| {
            self.part_bytes = 0;
            std::mem::take(&mut self.part)
        })
    }

    /// Returns the reads that the driver may still be working on.
    pub fn abandon(self) -> impl Iterator<Item = Read> {
        self.reader.abandon()
    }

    /// Adds to the next part, with a bound on the work.
    pub fn fill(&mut self, replica: &mut Replica, bulk: &Bulk) -> Result<Progress, Obstacle> {
        let Self { plan, packer, part, part_bytes, reader } = self;
        let released = plan.released.drain(plan.released.len().saturating_sub(PART_BYTES / ID_BYTES)..);
        *part_bytes += released.len() * ID_BYTES;
        part.released.extend(released);
        if !take_commands(&mut plan.objects, &mut part.objects, part_bytes) {
            return Ok(Progress::Moved);
        }
        for pieces in 0..STEP_PIECES {
            reader.start_reads(&mut plan.storages, replica, bulk).map_err(driver_failed)?;
            if reader.is_idle() {
                packer.flush(&mut part.contents);
                part.clocks.append(&mut plan.clocks);
                part.is_last = take_commands(&mut plan.held, &mut part.held, part_bytes);
                break;
            }
            let Some(read) = reader.finish_read(replica) else {
                return Ok(if pieces == 0 { Progress::Waiting } else { Progress::Moved });
            };
            if let Some(change) = read.map_err(driver_failed)? {
                let earlier = part.contents.len();
                packer.add(change, &mut part.contents);
                *part_bytes += part.contents[earlier..].iter().map(weight).sum::<usize>();
            }
            if *part_bytes >= PART_BYTES {
                break;
            }
        }
        Ok(Progress::Moved)
    }
}

/// A piece without data costs its receiver more than its few bytes. Half of the limit on cached ones is left for those
/// that come after a part is full.
fn weight(contents: &Contents) -> usize {
    let most_in_a_part = if contents.content_hash.is_empty() { 256 } else { CACHED_IN_A_PART / 2 };
    contents.data.len().max(PART_BYTES / most_in_a_part)
}

/// Moves commands into a part until that is full. Returns whether it has room for more.
fn take_commands(from: &mut VecDeque<Bytes>, to: &mut Vec<Bytes>, part_bytes: &mut usize) -> bool {
    while *part_bytes < PART_BYTES {
        let Some(command) = from.pop_front() else { return true };
        *part_bytes += command.len();
        to.push(command);
    }
    false
}
