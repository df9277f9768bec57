//! Which write's chunk leaves next, and in which of the server's slots it will wait for the device.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use telecl_proto::limits::SLOTS;
use telecl_proto::link::lane::Encoder;
use telecl_proto::mirror::runs::{self, Runs};
use telecl_proto::slots::Sent;
use telecl_proto::v1::{Chunk, Id};

use super::transfer::{Direction, Transfer};

/// Only the oldest write may take the last slots. All later ones may be waiting for it, so it must never
/// be short of one.
const RESERVE: usize = 2;

/// These are for writes that the server has asked for. Such a write is due, so its slots come back soon.
const FOR_DUE: usize = 8;

/// All that it takes to send a chunk, or to send it again.
#[derive(Clone)]
pub(super) struct Packed {
    pub transfer: Arc<Transfer>,
    pub header: Chunk,
    pub parts: Runs,
}

impl Packed {
    pub fn encode(&self, encoder: &mut Encoder) -> Bytes {
        encoder.chunk(&self.header, runs::bytes(&self.parts), |out| self.transfer.gather(&self.parts, out))
    }
}

pub(super) struct Uploads {
    lines: Vec<Line>,
    count: u64,
    /// The slot freed last is taken first, while it is still in the cache.
    free: Vec<usize>,
    pub sent: Sent<Packed>,
}

/// The writes of one queue, each with its place among all of them.
struct Line {
    queue: Id,
    writes: VecDeque<(u64, Arc<Transfer>)>,
    slots: usize,
}

impl Default for Uploads {
    fn default() -> Self {
        Self { lines: Vec::new(), count: 0, free: (0..SLOTS).rev().collect(), sent: Sent::default() }
    }
}

impl Uploads {
    pub fn add(&mut self, write: Arc<Transfer>) {
        let index = self.lines.iter().position(|line| line.queue == write.queue).unwrap_or_else(|| {
            self.lines.push(Line { queue: write.queue, writes: VecDeque::new(), slots: 0 });
            self.lines.len() - 1
        });
        self.count += 1;
        self.lines[index].writes.push_back((self.count, write));
    }

    /// Whether so many slots are held, perhaps behind long kernels, that a new write should wait to be asked for.
    pub fn is_crowded(&self) -> bool {
        self.free.len() <= 2 * FOR_DUE
    }

    pub fn is_empty(&self) -> bool {
        self.lines.iter().all(|line| line.writes.is_empty())
    }

    /// A piece of a write, and a slot for it. A queue takes at most three quarters of what is left, so one
    /// that waits behind a long kernel leaves room for others, and the queue that has fewest goes first.
    pub fn take(&mut self) -> Option<(Arc<Transfer>, Range<usize>, usize)> {
        loop {
            let (free, place) = (self.free.len(), |line: &Line| line.writes.front().map(|(place, _)| *place));
            let oldest = self.lines.iter().filter_map(place).min()?;
            let may_send = |line: &&mut Line| match line.writes.front() {
                Some((_, write)) if write.direction == Direction::Deferred => line.slots < 3 * free,
                Some((place, _)) => {
                    let free = free.saturating_sub(FOR_DUE);
                    line.slots < 3 * free && (*place == oldest || free > RESERVE)
                }
                None => false,
            };
            let line = self.lines.iter_mut().filter(may_send).min_by_key(|line| line.slots)?;
            let write = line.writes.front()?.1.clone();
            if let Some(piece) = write.take_piece() {
                line.slots += 1;
                return Some((write, piece, self.free.pop()?));
            }
            line.writes.pop_front();
            self.lines.retain(|line| line.slots > 0 || !line.writes.is_empty());
        }
    }

    pub fn give_back(&mut self, queue: Id, slot: usize) {
        self.free.push(slot);
        self.lines.iter_mut().filter(|line| line.queue == queue).for_each(|line| line.slots -= 1);
        self.lines.retain(|line| line.slots > 0 || !line.writes.is_empty());
    }
}
