//! An out-of-order queue, any of whose commands may be the next to move. A held one is looked at only when a
//! dependency wakes it. Of the running ones each pass polls a sample, and callbacks point out the rest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use parking_lot::Mutex;
use telecl_proto::ClResult;
use telecl_proto::link::Waker;
use telecl_proto::v1::Marker;

use super::Tasks;
use crate::worker::schedule::signal::{Signal, Stage};
use crate::worker::schedule::task::Task;
use crate::worker::schedule::{HostQueue, PASS_TASKS, Shared, Work};

/// How many unfinished commands a pass polls among the oldest, among the newest, and in turn among the rest.
const SAMPLE: usize = 8;

/// Tasks are named by their places, which count up in the order of their arrival.
pub struct OutOfOrder {
    queue: Rc<HostQueue>,
    tasks: BTreeMap<u64, Box<Task>>,
    next_place: u64,
    /// The latest marker that waits for all before it, and so stands for them.
    latest_marker: u64,
    barrier: Option<Rc<Signal>>,
    /// The tasks that have been woken or called back for.
    due: VecDeque<u64>,
    called_back: Arc<Mutex<Vec<u64>>>,
    /// The tasks that the driver has a part of, and those of them that have no callback yet.
    running: BTreeSet<u64>,
    unarmed: BTreeSet<u64>,
    /// The chunked transfers that wait only for the lanes or the device. Every pass polls them all.
    transfers: BTreeSet<u64>,
    /// Where the next sample goes on in turn: when looking for ends, and when looking for starts.
    end_cursor: u64,
    start_cursor: u64,
    needs_flush: bool,
}

impl OutOfOrder {
    pub fn new(queue: Rc<HostQueue>) -> Self {
        Self {
            queue,
            tasks: BTreeMap::new(),
            next_place: 0,
            latest_marker: 0,
            barrier: None,
            due: VecDeque::new(),
            called_back: Arc::default(),
            running: BTreeSet::new(),
            unarmed: BTreeSet::new(),
            transfers: BTreeSet::new(),
            end_cursor: 0,
            start_cursor: 0,
            needs_flush: false,
        }
    }

    /// Moves one task on as far as it can go. Returns whether it is over.
    fn poll(&mut self, place: u64, shared: &mut Shared) -> bool {
        let Some(task) = self.tasks.get_mut(&place) else { return true };
        self.needs_flush |= task.submit_if_held(&self.queue, true, shared);
        let has_ended = task.reap(&self.queue, shared);
        if has_ended {
            self.tasks.remove(&place);
        }
        self.index(place);
        has_ended
    }

    /// Brings the sets of places up to date with one task's state.
    fn index(&mut self, place: u64) {
        let task = self.tasks.get(&place);
        let update = |set: &mut BTreeSet<u64>, belongs: fn(&Task) -> bool| {
            if task.is_some_and(|task| belongs(task)) { set.insert(place) } else { set.remove(&place) }
        };
        update(&mut self.running, Task::is_running);
        update(&mut self.unarmed, Task::is_unarmed);
        update(&mut self.transfers, |task| task.work.is_chunked() && !task.is_blocked());
    }

    /// Commands mostly end in about their order, so this goes on from the oldest while it finds ends.
    /// Returns the first place that it has not reached.
    fn poll_oldest(&mut self, shared: &mut Shared) -> u64 {
        let (mut next, mut unfinished) = (0, 0);
        for _ in 0..PASS_TASKS {
            let Some(&place) = self.running.range(next..).next().filter(|_| unfinished < SAMPLE) else {
                break;
            };
            unfinished += usize::from(!self.poll(place, shared));
            next = place + 1;
        }
        next
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.needs_flush) {
            self.queue.flush();
        }
    }
}

/// The newest places from `first` on, and the next few of the others. So each has its turn, even one that
/// has failed and that the driver gives no callback.
fn sample(places: &BTreeSet<u64>, first: u64, cursor: &mut u64) -> Vec<u64> {
    let mut sample: Vec<_> = places.range(first..).rev().take(SAMPLE).copied().collect();
    let end = sample.last().copied().unwrap_or(first);
    let mut others = places.range((*cursor).clamp(first, end)..end).copied();
    sample.extend(others.by_ref().take(SAMPLE));
    *cursor = others.next().unwrap_or(0);
    sample
}

impl Tasks for OutOfOrder {
    fn add(&mut self, mut task: Task, check: bool, shared: &mut Shared) -> ClResult {
        let marker = if let Work::Marker(marker) = task.work { marker } else { Marker::default() };
        if marker.after_all || matches!(task.work, Work::Finish) {
            task.follow(self.tasks.range(self.latest_marker..).map(|(_, task)| task.signal.clone()));
        } else {
            task.follow(self.barrier.clone().filter(|barrier| barrier.stage() < Stage::Ended));
        }
        self.needs_flush |= task.admit(&self.queue, true, check, shared)?;
        let place = self.next_place;
        self.next_place += 1;
        if marker.after_all {
            self.latest_marker = place;
        }
        if marker.barrier {
            self.barrier = Some(task.signal.clone());
        }
        // With no part in the driver, it may have nothing left to wait for.
        if !task.is_running() && !task.is_blocked() {
            self.due.push_back(place);
        }
        task.signal.place.set(place);
        task.wait_in_line(&self.queue, shared);
        self.tasks.insert(place, Box::new(task));
        self.index(place);
        Ok(())
    }

    fn wake(&mut self, place: u64) {
        self.due.push_back(place);
    }

    fn advance(&mut self, shared: &mut Shared) {
        self.flush();
        let rest = self.poll_oldest(shared);
        let mut places = sample(&self.running, rest, &mut self.end_cursor);
        self.due.extend(self.called_back.lock().drain(..));
        places.extend(self.due.drain(..self.due.len().min(PASS_TASKS)));
        places.extend(&self.transfers);
        for place in places {
            self.poll(place, shared);
        }
        self.flush();
        shared.moved |= !self.due.is_empty();
    }

    fn note_started(&mut self, shared: &mut Shared) {
        let mut places = sample(&self.running, 0, &mut self.start_cursor);
        places.extend(self.running.iter().take(SAMPLE));
        for place in places {
            self.tasks.get_mut(&place).into_iter().for_each(|task| task.note_started(shared));
        }
    }

    fn arm(&mut self, waker: &'static Waker, _all: bool) {
        for place in std::mem::take(&mut self.unarmed) {
            let (Some(task), called_back) = (self.tasks.get_mut(&place), self.called_back.clone()) else {
                continue;
            };
            task.arm(move || {
                called_back.lock().push(place);
                waker.wake();
            });
        }
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    fn is_busy(&self) -> bool {
        self.is_running()
    }

    fn needs_polling(&self) -> bool {
        self.is_running() || !self.transfers.is_empty() || !self.due.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_small_and_reach_every_place_in_turn() {
        for count in 0..100 {
            let places: BTreeSet<u64> = (0..count).map(|index| 3 * index).collect();
            let (mut cursor, mut seen) = (7 * count, BTreeSet::new());
            for _ in 0..count as usize / SAMPLE + 2 {
                let sampled = sample(&places, 10, &mut cursor);
                assert!(sampled.len() <= 2 * SAMPLE);
                seen.extend(sampled);
            }
            assert!(seen.iter().eq(places.range(10..)), "{count}");
        }
    }
}
