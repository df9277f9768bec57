//! Which write's chunk leaves next, and in which of the worker's slots it will wait for the device.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use telecl_proto::limits::{CHUNK_BYTES, SLOTS};
use telecl_proto::mirror::runs::Runs;
use telecl_proto::slots::Sent;
use telecl_proto::v1::{Chunk, Id};

use super::cached::Cached;
use super::transfer::{Cuts, Direction, Transfer};

/// Only the oldest write may take the last slots. All later ones may be waiting for it, so it must never
/// be short of one.
const FOR_OLDEST: usize = 2;

/// These slots are for deferred writes that the worker has asked for. Such a write is due, so they come back soon.
const FOR_DUE: usize = 8;

/// All that it takes to send a chunk, or to send it again.
#[derive(Clone)]
pub struct Packed {
    pub write: Arc<Transfer>,
    pub header: Chunk,
    /// The bytes of the write that follow the header.
    pub parts: Runs,
}

#[allow(clippy::large_enum_variant)] // It is never stored.
pub enum NextChunk {
    /// One that may have been lost with a lane, or whose data the worker's cache lacks.
    Again(Packed),
    /// [Scan](Transfer::scan) this write, and ask again.
    Scan(Arc<Transfer>),
    /// These bytes of a write. Pack them, and then call `note_packed`, or `note_unchanged` if none need be sent.
    New { write: Arc<Transfer>, piece: Range<usize>, slot: usize },
}

pub struct Uploads {
    pub cached: Cached,
    queues: Vec<QueueWrites>,
    writes_added: u64,
    /// The slot that was freed last is taken first, while it is still in the processor's cache.
    free: Vec<usize>,
    sent: Sent<Packed>,
    lanes_to_wake: usize,
}

/// The writes of one queue that have chunks left to send, and the slots that its chunks hold.
struct QueueWrites {
    queue: Id,
    /// Each with its place among the writes of all queues.
    writes: VecDeque<(u64, Arc<Transfer>)>,
    slots: usize,
}

impl Default for Uploads {
    fn default() -> Self {
        let free = (0..SLOTS).rev().collect();
        let (cached, sent) = Default::default();
        Self { cached, queues: Vec::new(), writes_added: 0, free, sent, lanes_to_wake: 0 }
    }
}

impl Uploads {
    pub(super) fn add(&mut self, write: Arc<Transfer>) {
        let index = self.queues.iter().position(|it| it.queue == write.queue).unwrap_or_else(|| {
            self.queues.push(QueueWrites { queue: write.queue, writes: VecDeque::new(), slots: 0 });
            self.queues.len() - 1
        });
        self.writes_added += 1;
        self.wake_lanes(write.extent.bytes().div_ceil(CHUNK_BYTES));
        // A deferred write is due. After a change of worker, later writes that wait for it may be here already.
        match write.direction {
            Direction::DeferredWrite => self.queues[index].writes.push_front((self.writes_added, write)),
            _ => self.queues[index].writes.push_back((self.writes_added, write)),
        }
    }

    /// Takes back slots that the worker has finished with.
    pub(super) fn free(&mut self, slots: &[u32]) {
        for slot in slots.iter().map(|&slot| slot as usize) {
            if let Some(packed) = self.sent.release(slot, None) {
                self.cached.note_freed(slot);
                self.give_back(packed.write.queue, slot);
            }
        }
        if self.queues.iter().any(|queue| !queue.writes.is_empty()) {
            self.wake_lanes(slots.len());
        }
    }

    /// Whether so many slots are held, perhaps behind long kernels, that a new write should wait to be asked for.
    pub(super) fn is_crowded(&self) -> bool {
        self.free.len() <= 2 * FOR_DUE
    }

    /// How many lanes have been given something to send since this was last asked.
    pub fn take_lanes_to_wake(&mut self) -> usize {
        std::mem::take(&mut self.lanes_to_wake)
    }

    fn wake_lanes(&mut self, count: usize) {
        self.lanes_to_wake = self.lanes_to_wake.saturating_add(count);
    }

    /// Has every chunk that holds a slot sent again, for a lane that cannot tell what it has lost.
    pub fn repeat_all(&mut self) {
        self.sent.repeat_all();
        self.wake_lanes(usize::MAX);
    }

    /// Has a chunk that went as only its hash sent again.
    pub(super) fn repeat_missing(&mut self, slot: usize, generation: u64) {
        if self.sent.repeat(slot, generation) {
            self.cached.note_missing(slot);
            self.wake_lanes(1);
        }
    }

    /// A chunk that has been sent, unless its slot has been given back.
    pub fn sent(&self, slot: usize, generation: u64) -> Option<Packed> {
        self.sent.get(slot, generation).cloned()
    }

    /// The queue that holds the fewest slots goes first.
    pub fn next_chunk(&mut self, cuts: Cuts) -> Option<NextChunk> {
        if let Some(packed) = self.sent.next_repeat() {
            return Some(NextChunk::Again(packed.clone()));
        }
        loop {
            let free = self.free.len();
            let oldest = self.queues.iter().filter_map(|queue| Some(queue.writes.front()?.0)).min()?;
            let may_send = |queue: &&mut QueueWrites| {
                queue.writes.front().is_some_and(|(place, write)| {
                    may_take_slot(write.direction, *place == oldest, queue.slots, free)
                })
            };
            let queue = self.queues.iter_mut().filter(may_send).min_by_key(|queue| queue.slots)?;
            let write = queue.writes.front()?.1.clone();
            if write.needs_scan(cuts) {
                return Some(NextChunk::Scan(write));
            }
            if let Some(piece) = write.take_piece() {
                queue.slots += 1;
                return Some(NextChunk::New { write, piece, slot: self.free.pop()? });
            }
            queue.writes.pop_front();
            self.forget_idle_queues();
        }
    }

    /// Puts the slot and its generation in the header, and keeps the chunk until the worker frees that slot.
    pub fn note_packed(&mut self, slot: usize, chunk: &mut Packed) {
        let Packed { write, header, parts } = chunk;
        let keep =
            |header: &Chunk| Packed { write: write.clone(), header: header.clone(), parts: parts.clone() };
        self.sent.add(slot, header, keep);
    }

    pub fn note_unchanged(&mut self, slot: usize, write: &Transfer) {
        self.give_back(write.queue, slot);
    }

    fn give_back(&mut self, queue: Id, slot: usize) {
        self.free.push(slot);
        self.queues.iter_mut().filter(|it| it.queue == queue).for_each(|it| it.slots -= 1);
        self.forget_idle_queues();
    }

    fn forget_idle_queues(&mut self) {
        self.queues.retain(|queue| queue.slots > 0 || !queue.writes.is_empty());
    }
}

/// Whether a write may have one of the `free` slots, while its queue has `held` others. A queue takes at most three
/// quarters of what is left to it, so one that waits behind a long kernel leaves room for other queues.
fn may_take_slot(direction: Direction, is_oldest: bool, held: usize, free: usize) -> bool {
    if direction == Direction::DeferredWrite {
        return held < 3 * free;
    }
    let free = free.saturating_sub(FOR_DUE);
    held < 3 * free && (is_oldest || free > FOR_OLDEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of the `free` slots one queue can take.
    fn taken(direction: Direction, is_oldest: bool, free: usize) -> usize {
        (0..).take_while(|&held| may_take_slot(direction, is_oldest, held, free - held)).count()
    }

    #[test]
    fn one_queue_leaves_a_quarter_of_the_slots() {
        assert_eq!(taken(Direction::Write, true, SLOTS), (SLOTS - FOR_DUE) * 3 / 4);
    }

    #[test]
    fn later_writes_leave_slots_to_the_oldest_and_all_leave_some_to_a_write_that_is_due() {
        let free = (0..SLOTS).fold(SLOTS, |free, _| free - taken(Direction::Write, false, free));
        assert!(taken(Direction::Write, true, free) > 0);
        let free = (0..SLOTS).fold(free, |free, _| free - taken(Direction::Write, true, free));
        assert!(taken(Direction::DeferredWrite, false, free) > 0);
    }
}
