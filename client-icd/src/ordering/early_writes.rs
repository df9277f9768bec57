//! Keeping a write that [returned early](super::rules::Returns::Early) ahead of all that could notice it.
//!
//! A write may return early only if no unfinished command can touch its memory, so each memory object knows its
//! unfinished commands. Later commands that can touch it must follow the write, so it also knows its latest early write.

use std::collections::VecDeque;
use std::sync::Arc;

use telecl_proto::v1::Id;

use super::rules::COPIED_BYTES;
use super::unfinished::{Tracker, Unfinished};
use crate::lock::{Mutex, rank};
use crate::session::{Completion, Session};

/// The commands that can touch some memory.
#[derive(Default)]
struct Usage {
    /// Writes that returned early are not among these.
    commands: Unfinished,
    /// The latest early write, which waits for the one before it. With its queue, if that is an in-order one.
    early_write: Option<(Arc<Completion>, Option<Id>)>,
}

impl Usage {
    fn unfinished_early_write(&mut self) -> Option<(Id, Option<Id>)> {
        self.early_write.take_if(|(write, _)| write.has_finished());
        self.early_write.as_ref().map(|(write, in_order_queue)| (write.id, *in_order_queue))
    }

    /// Whether nothing unfinished is in the way of an early write of this session. Another session's early write is,
    /// since the new one could not wait for it.
    fn is_unused(&mut self, session: &Arc<Session>) -> bool {
        let is_in_the_way = |(write, _): &(Arc<Completion>, _)| {
            !write.has_finished() && !Arc::ptr_eq(&write.session, session)
        };
        self.commands.have_all_finished() && !self.early_write.as_ref().is_some_and(is_in_the_way)
    }

    /// The early write that a command of `queue` must wait for, unless the queue's own order sees to that.
    fn wait_for(&mut self, queue: Id) -> Option<Id> {
        self.unfinished_early_write()
            .filter(|(_, its_queue)| *its_queue != Some(queue))
            .map(|(write, _)| write)
    }
}

/// The commands that use one memory object, or a sub-buffer or an image that is a part of it.
#[derive(Default)]
pub struct MemoryUsage(Mutex<Usage, rank::Object>);

impl MemoryUsage {
    pub fn unfinished_commands(&self) -> Vec<Tracker> {
        self.0.lock().commands.trackers()
    }

    /// Whether a new command of this queue is sure to follow all of them. It always follows the early writes.
    pub fn precedes(&self, in_order_queue: Option<Id>) -> bool {
        self.0.lock().commands.are_all_in(in_order_queue)
    }
}

/// What a write changes.
#[derive(Clone, Copy)]
pub enum WriteTarget<'a> {
    /// An object that owns its bytes, and that a command must name in order to touch them.
    Object(&'a MemoryUsage),
    /// SVM, USM, or a buffer that has a device address. A kernel can reach it through a stored pointer.
    Addressable,
    /// A buffer with a device address that is being made with contents, so that no command has it yet.
    NewObject,
}

/// One context's early writes.
#[derive(Default)]
pub struct EarlyWrites {
    /// All of the context's commands count here, since any may reach addressable memory without naming it.
    addressable: Usage,
    /// All of the early writes. While none is unfinished, a command need not look at its objects.
    writes: Unfinished,
    /// The writes that go on from a copy of their source, oldest first, each with its copy's size.
    copies: VecDeque<(Arc<Completion>, usize)>,
    copied_bytes: usize,
}

impl EarlyWrites {
    /// The early writes that a command of `queue` must wait for, if `storage` owns the bytes that it names.
    pub fn wait_list<'a>(&mut self, queue: Id, storage: impl Iterator<Item = &'a MemoryUsage>) -> Vec<Id> {
        if self.writes.have_all_finished() {
            return Vec::new();
        }
        let named = storage.filter_map(|usage| usage.0.lock().wait_for(queue));
        named.chain(self.addressable.wait_for(queue)).collect()
    }

    pub fn has_any_to_addressable_memory(&mut self) -> bool {
        self.addressable.unfinished_early_write().is_some()
    }

    /// Notes a command that is not an early write, and the objects that it uses, with those that they are parts of.
    pub fn note_command<'a>(
        &mut self,
        in_order_queue: Option<Id>,
        command: &Tracker,
        used: impl Iterator<Item = &'a MemoryUsage>,
    ) {
        used.for_each(|usage| usage.0.lock().commands.add(in_order_queue, command));
        self.addressable.commands.add(in_order_queue, command);
    }

    /// Whether no unfinished command can touch the target, this session's early writes aside.
    pub fn is_unused(&mut self, target: WriteTarget, session: &Arc<Session>) -> bool {
        match target {
            WriteTarget::Object(usage) => usage.0.lock().is_unused(session),
            WriteTarget::Addressable => self.addressable.is_unused(session),
            WriteTarget::NewObject => true,
        }
    }

    pub fn has_room_for_copy(&mut self, bytes: usize) -> bool {
        while self.copies.front().is_some_and(|(write, _)| write.has_finished()) {
            self.copied_bytes -= self.copies.pop_front().map_or(0, |(_, bytes)| bytes);
        }
        bytes <= COPIED_BYTES - self.copied_bytes
    }

    pub fn note_copy(&mut self, write: &Arc<Completion>, bytes: usize) {
        self.copies.push_back((write.clone(), bytes));
        self.copied_bytes += bytes;
    }

    pub fn note_early_write(
        &mut self,
        write: &Arc<Completion>,
        in_order_queue: Option<Id>,
        target: WriteTarget,
    ) {
        self.writes.add(None, &Tracker::Own(write.clone()));
        let latest = Some((write.clone(), in_order_queue));
        match target {
            WriteTarget::Object(usage) => usage.0.lock().early_write = latest,
            // Any later command of the context may reach it.
            WriteTarget::Addressable | WriteTarget::NewObject => self.addressable.early_write = latest,
        }
    }
}
