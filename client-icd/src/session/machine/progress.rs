//! The notices of commands' progress, which the program must see in an order that OpenCL allows.
//!
//! The worker sends them in such an order, but a large read's `Done` may come before its chunks. It is then held,
//! with the notices of its own queue and of every queue that waits for a held command. Other queues go on.
//! The same happens to a proxy's `Done` that comes before the program can see the end of what it stands for.

use std::collections::VecDeque;
use std::sync::Arc;

use opencl_sys::CL_COMPLETE;
use rustc_hash::FxHashSet;
use telecl_proto::v1::{Done, Enqueue, Id};

use super::commands::Commands;
use super::transfer::Transfer;

pub(super) enum Progress {
    Running(Option<Id>),
    Done(Done),
    /// A deferred transfer is due: the worker asks for a write's bytes, or offers a read's.
    Pull(Option<Id>),
}

impl Progress {
    fn event(&self) -> Option<Id> {
        match self {
            Self::Running(event) | Self::Pull(event) | Self::Done(Done { event, .. }) => *event,
        }
    }
}

#[derive(Default)]
pub(super) struct ProgressQueue {
    /// Each notice waits until the given number of bytes of output have been written.
    notices: VecDeque<(Progress, u64)>,
    held: Vec<Progress>,
    held_queues: FxHashSet<Id>,
    /// The reads whose chunks the held notices wait for.
    reads: Vec<Arc<Transfer>>,
    /// The events whose `Done` is held for something outside the session, and whether any has been let go since.
    held_ends: FxHashSet<Id>,
    has_let_go: bool,
}

impl ProgressQueue {
    pub fn push(&mut self, notice: Progress, after_output: u64) {
        self.notices.push_back((notice, after_output));
    }

    pub fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.held.is_empty()
    }

    pub fn hold_end<T>(&mut self, event: Id, is_held: bool, commands: &mut Commands<T>) {
        commands.order(event).into_iter().for_each(|order| order.is_held = is_held);
        self.has_let_go |= !is_held && self.held_ends.contains(&event);
    }

    /// Puts back the notice that `pop` has just given.
    pub fn put_back(&mut self, notice: Progress) {
        self.notices.push_front((notice, 0));
    }

    /// Notes a command's queue, and that this queue now follows the commands of its wait list.
    pub fn note_enqueue<T>(&mut self, command: &Enqueue, commands: &mut Commands<T>) {
        let Some(queue) = command.queue else { return };
        if let Some(order) = command.event.and_then(|event| commands.order(event)) {
            order.queue = Some(queue);
        }
        for &event in &command.wait_for {
            let Some(order) = commands.order(event).filter(|order| order.queue != Some(queue)) else {
                continue;
            };
            if order.followers.last() != Some(&queue) {
                order.followers.push(queue);
            }
            if order.queue.is_some_and(|awaited| self.held_queues.contains(&awaited)) {
                self.held_queues.insert(queue);
            }
        }
    }

    /// The oldest notice that waits neither for output that came before it nor for a read's chunks.
    pub fn pop<T>(&mut self, output_written: u64, commands: &mut Commands<T>) -> Option<Progress> {
        if std::mem::take(&mut self.has_let_go) || self.reads.iter().any(|read| read.has_all_chunks()) {
            self.held.drain(..).rev().for_each(|notice| self.notices.push_front((notice, 0)));
            self.held_queues.clear();
            self.reads.clear();
            self.held_ends.clear();
        }
        while self.notices.front()?.1 <= output_written {
            let (notice, _) = self.notices.pop_front()?;
            if !self.must_hold(&notice, commands) {
                return Some(notice);
            }
            if let Some(order) = notice.event().and_then(|event| commands.order(event)) {
                self.held_queues.extend(order.queue.iter().chain(&order.followers));
            }
            self.held.push(notice);
        }
        None
    }

    fn must_hold<T>(&mut self, notice: &Progress, commands: &mut Commands<T>) -> bool {
        if !self.held.is_empty()
            && let Some(order) = notice.event().and_then(|event| commands.order(event))
            && order.queue.is_none_or(|queue| self.held_queues.contains(&queue))
        {
            return true;
        }
        if let Progress::Done(Done { event: Some(event), .. }) = *notice
            && commands.order(event).is_some_and(|order| order.is_held)
        {
            self.held_ends.insert(event);
            return true;
        }
        let Progress::Done(Done { event, status: CL_COMPLETE, chunks, .. }) = notice else { return false };
        let unfinished = commands.transfer(*event).filter(|transfer| !transfer.expect_chunks(*chunks));
        self.reads.extend(unfinished.cloned());
        unfinished.is_some()
    }
}
