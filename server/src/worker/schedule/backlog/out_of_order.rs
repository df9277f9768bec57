//! An out-of-order queue, any of whose commands may be the next to move. A held one is looked at only when a
//! dependency wakes it. Each pass polls a sample of the running ones, and callbacks point out the rest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use opencl_sys::CL_COMPLETE;
use parking_lot::Mutex;
use telecl_proto::ClResult;
use telecl_proto::v1::Marker;

use super::tasks::{Tasks, WakeFor};
use crate::worker::schedule::driver::{DriverEvent, DriverQueue};
use crate::worker::schedule::event::EventState;
use crate::worker::schedule::queue::CommandQueue;
use crate::worker::schedule::rules::{self, Predecessors};
use crate::worker::schedule::session_state::{PASS_TASKS, SessionState};
use crate::worker::schedule::task::Task;
use crate::worker::schedule::work::Work;

/// How many unfinished commands a pass polls among the oldest, among the newest, and among the rest by rotation.
const SAMPLE: usize = 8;

/// Tasks are named by their positions, which count up in the order of their arrival.
pub struct OutOfOrder<Q: DriverQueue> {
    queue: Rc<CommandQueue<Q>>,
    tasks: BTreeMap<u64, Box<Task<Q>>>,
    next_position: u64,
    /// The latest marker that waits for all earlier commands. Waiting for it is waiting for all of those.
    latest_marker: u64,
    barrier: Option<Rc<EventState<Q::Event>>>,
    /// The tasks that a dependency has woken, or that a callback has named.
    due: VecDeque<u64>,
    called_back: Arc<Mutex<Vec<u64>>>,
    /// The tasks that the driver has a part of, and those of them that have no callback yet.
    running: BTreeSet<u64>,
    without_callback: BTreeSet<u64>,
    /// Every pass polls these: the chunked transfers that wait only for the lanes or the device, and the tasks that
    /// have a call to answer.
    polled: BTreeSet<u64>,
    /// The tasks that wait only for room in the driver, or for the session's turn.
    lacking_room: BTreeSet<u64>,
    /// Where the rotation goes on, in the search for finished tasks and in the search for started ones.
    finish_cursor: u64,
    start_cursor: u64,
    needs_flush: bool,
    /// The latest task, if it is a `clFinish` or a barrier for all earlier commands, and has no fence yet. A fence also
    /// holds back later commands, so the queue gets one only where the program has it run dry anyway.
    drain: Option<u64>,
    /// Shows when these tasks have finished, where other queues could hold up their own events.
    fence: Option<(Q::Event, Vec<u64>)>,
}

impl<Q: DriverQueue> OutOfOrder<Q> {
    pub fn new(queue: Rc<CommandQueue<Q>>) -> Self {
        Self {
            queue,
            tasks: BTreeMap::new(),
            next_position: 0,
            latest_marker: 0,
            barrier: None,
            due: VecDeque::new(),
            called_back: Arc::default(),
            running: BTreeSet::new(),
            without_callback: BTreeSet::new(),
            polled: BTreeSet::new(),
            lacking_room: BTreeSet::new(),
            finish_cursor: 0,
            start_cursor: 0,
            needs_flush: false,
            drain: None,
            fence: None,
        }
    }

    /// Moves one task on as far as it can go. Returns whether it has finished.
    fn poll(&mut self, position: u64, session: &mut SessionState<Q::Event>) -> bool {
        let Some(task) = self.tasks.get_mut(&position) else { return true };
        self.needs_flush |= task.submit_if_held(&self.queue, true, session);
        let is_finished = task.reap(&self.queue, session);
        if is_finished {
            self.tasks.remove(&position);
        }
        self.index(position);
        is_finished
    }

    /// Brings the sets of positions up to date with one task's state.
    fn index(&mut self, position: u64) {
        let task = self.tasks.get(&position);
        let update = |set: &mut BTreeSet<u64>, belongs: fn(&Task<Q>) -> bool| {
            if task.is_some_and(|task| belongs(task)) { set.insert(position) } else { set.remove(&position) }
        };
        update(&mut self.running, Task::is_running);
        update(&mut self.without_callback, Task::lacks_callback);
        update(&mut self.polled, |task| task.has_call() || (task.work.is_chunked() && !task.is_blocked()));
        update(&mut self.lacking_room, Task::could_begin);
    }

    /// Commands mostly finish in about their order, so this goes on from the oldest while it finds finished ones.
    /// Returns the first position that it has not reached.
    fn poll_oldest(&mut self, session: &mut SessionState<Q::Event>) -> u64 {
        let (mut next, mut unfinished) = (0, 0);
        for _ in 0..PASS_TASKS {
            let Some(&position) = self.running.range(next..).next().filter(|_| unfinished < SAMPLE) else {
                break;
            };
            unfinished += usize::from(!self.poll(position, session));
            next = position + 1;
        }
        next
    }

    /// Lets a fence that has completed stand for the events before it, and places the next if one is needed.
    fn follow_fence(&mut self, session: &SessionState<Q::Event>) {
        if let Some((event, positions)) = self.fence.take_if(|(event, _)| event.status() <= CL_COMPLETE)
            && event.status() == CL_COMPLETE
        {
            for position in positions {
                self.tasks.entry(position).and_modify(|task| task.note_overtaken(&self.queue));
                self.due.push_back(position);
            }
        }
        let is_submitted = |position: &mut u64| self.tasks.get(position).is_none_or(|task| !task.is_held());
        if self.fence.is_none()
            && session.has_several_busy_queues
            && self.drain.take_if(is_submitted).is_some()
        {
            let takes_fence = |position: &u64| self.tasks[position].takes_fence(&self.queue);
            let positions: Vec<_> = self.running.iter().copied().filter(takes_fence).collect();
            let event = (!positions.is_empty()).then(|| self.queue.driver.fence()).flatten();
            self.needs_flush |= event.is_some();
            self.fence = event.map(|event| (event, positions));
        }
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.needs_flush) {
            self.queue.flush();
        }
    }
}

/// The newest positions from `first` on, and the next few of the others. Every task is thus polled in time,
/// even one that has failed and for which the driver never calls back.
fn sample(positions: &BTreeSet<u64>, first: u64, cursor: &mut u64) -> Vec<u64> {
    let mut sample: Vec<_> = positions.range(first..).rev().take(SAMPLE).copied().collect();
    let end = sample.last().copied().unwrap_or(first);
    let mut others = positions.range((*cursor).clamp(first, end)..end).copied();
    sample.extend(others.by_ref().take(SAMPLE));
    *cursor = others.next().unwrap_or(0);
    sample
}

impl<Q: DriverQueue> Tasks<Q> for OutOfOrder<Q> {
    fn add(
        &mut self,
        mut task: Task<Q>,
        needs_reply: bool,
        session: &mut SessionState<Q::Event>,
    ) -> ClResult {
        let marker = if let Work::Marker(marker) = task.work { marker } else { Marker::default() };
        match rules::predecessors(marker, matches!(task.work, Work::Finish)) {
            Predecessors::AllEarlier => {
                task.follow(self.tasks.range(self.latest_marker..).map(|(_, task)| task.event.clone()))
            }
            Predecessors::LatestBarrier => {
                task.follow(self.barrier.clone().filter(|barrier| !barrier.is_finished()))
            }
        }
        self.needs_flush |= task.admit(&self.queue, true, needs_reply, session)?;
        let position = self.next_position;
        self.next_position += 1;
        if marker.after_all {
            self.latest_marker = position;
        }
        self.drain =
            (matches!(task.work, Work::Finish) || (marker.after_all && marker.barrier)).then_some(position);
        if marker.barrier {
            self.barrier = Some(task.event.clone());
        }
        // With no part in the driver, it may have nothing left to wait for.
        if !task.is_running() && !task.is_blocked() {
            self.due.push_back(position);
        }
        task.event.position.set(position);
        task.note_kept(&self.queue, session);
        self.tasks.insert(position, Box::new(task));
        self.index(position);
        Ok(())
    }

    fn wake(&mut self, position: u64) {
        self.due.push_back(position);
    }

    fn advance(&mut self, session: &mut SessionState<Q::Event>) {
        self.flush();
        let rest = self.poll_oldest(session);
        let mut positions = sample(&self.running, rest, &mut self.finish_cursor);
        self.due.extend(self.called_back.lock().drain(..));
        positions.extend(self.due.drain(..self.due.len().min(PASS_TASKS)));
        positions.extend(&self.polled);
        for position in positions {
            self.poll(position, session);
        }
        for _ in 0..PASS_TASKS {
            let Some(&first) = self.lacking_room.first().filter(|_| !self.queue.is_deep()) else { break };
            self.poll(first, session);
            if self.lacking_room.first() == Some(&first) {
                break;
            }
        }
        self.follow_fence(session);
        self.flush();
        session.moved |= !self.due.is_empty();
    }

    fn note_started(&mut self, session: &mut SessionState<Q::Event>) {
        let mut positions = sample(&self.running, 0, &mut self.start_cursor);
        positions.extend(self.running.iter().take(SAMPLE));
        for position in positions {
            self.tasks.get_mut(&position).into_iter().for_each(|task| task.note_started(session));
        }
    }

    fn request_callbacks(&mut self, waker: &Waker, _: WakeFor) {
        for position in std::mem::take(&mut self.without_callback) {
            let (Some(task), called_back) = (self.tasks.get_mut(&position), self.called_back.clone()) else {
                continue;
            };
            let waker = waker.clone();
            task.request_callback(move || {
                called_back.lock().push(position);
                waker.wake();
            });
        }
    }

    fn all(&self) -> Box<dyn Iterator<Item = &Task<Q>> + '_> {
        Box::new(self.tasks.values().map(Box::as_ref))
    }

    fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    fn needs_polling(&self) -> bool {
        self.is_running() || !self.polled.is_empty() || !self.due.is_empty() || !self.lacking_room.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_are_small_and_reach_every_place_in_turn() {
        for count in 0..100 {
            let positions: BTreeSet<u64> = (0..count).map(|index| 3 * index).collect();
            let (mut cursor, mut seen) = (7 * count, BTreeSet::new());
            for _ in 0..count as usize / SAMPLE + 2 {
                let sampled = sample(&positions, 10, &mut cursor);
                assert!(sampled.len() <= 2 * SAMPLE);
                seen.extend(sampled);
            }
            assert!(seen.iter().eq(positions.range(10..)), "{count}");
        }
    }
}
