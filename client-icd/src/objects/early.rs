//! Blocking writes that return before the device has their bytes.
//!
//! No program can tell. A write returns early only if no unfinished command can touch its memory, since the worker
//! may have run that command before the write arrives. Later commands that can touch it get the write in their wait lists.

use std::sync::Arc;

use telecl_proto::v1::Id;

use super::Memory;
use super::usage::{End, Unfinished};
use crate::session::Completion;

/// The latest early write to some memory. Each waits for the one before it.
#[derive(Default)]
pub(super) struct Fence(Option<(Arc<Completion>, Option<Id>)>);

impl Fence {
    /// The write, if it is unfinished and the order of `queue` does not see to it.
    fn holding(&mut self, queue: Option<Id>) -> Option<Id> {
        self.0.take_if(|(write, _)| write.has_ended());
        let (write, in_order) = self.0.as_ref()?;
        (queue.is_none() || *in_order != queue).then_some(write.id)
    }
}

/// What a write changes.
#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    /// An object that owns its bytes, and that a command must name in order to touch them.
    Storage(&'a Memory),
    /// SVM, USM, or a buffer that has an address.
    PointedTo,
    /// An object that the program has not been given yet.
    New,
}

impl<'a> Target<'a> {
    pub fn of(memory: &'a [Arc<Memory>], reaches_pointers: bool) -> Self {
        match memory.first().map(|memory| memory.storage()) {
            Some(storage) if !storage.has_address() => Self::Storage(storage),
            None if !reaches_pointers => Self::New,
            _ => Self::PointedTo,
        }
    }
}

/// One context's early writes.
#[derive(Default)]
pub(super) struct EarlyWrites {
    /// For memory that a kernel can reach through a stored pointer, and so without naming it.
    pointed_to: Fence,
    /// All of the context's commands, since any may reach such memory.
    commands: Unfinished,
}

impl EarlyWrites {
    /// The writes that a command of `queue` must wait for if it uses `memory`.
    pub fn holding(&mut self, queue: Id, memory: &[Arc<Memory>]) -> Vec<Id> {
        let named = memory.iter().filter_map(|memory| memory.storage().fence.lock().holding(Some(queue)));
        named.chain(self.pointed_to.holding(Some(queue))).collect()
    }

    /// Whether a write to SVM or USM is unfinished.
    pub fn has_any_to_pointers(&mut self) -> bool {
        self.pointed_to.holding(None).is_some()
    }

    /// Notes a command that is not an early write, and the objects that it uses.
    pub fn note_command(&mut self, in_order: Option<Id>, end: End, memory: &[Arc<Memory>]) {
        let used = memory.iter().flat_map(|memory| memory.lineage());
        used.for_each(|memory| memory.uses.lock().add(in_order, end.clone()));
        self.commands.add(in_order, end);
    }

    /// Whether no unfinished command can touch the target, early writes aside.
    pub fn is_unused(&mut self, target: Target) -> bool {
        match target {
            Target::Storage(storage) => storage.uses.lock().have_ended(),
            Target::PointedTo => self.commands.have_ended(),
            Target::New => true,
        }
    }

    pub fn add(&mut self, write: &Arc<Completion>, in_order: Option<Id>, target: Target) {
        let fence = Fence(Some((write.clone(), in_order)));
        match target {
            Target::Storage(storage) => *storage.fence.lock() = fence,
            Target::PointedTo | Target::New => self.pointed_to = fence,
        }
    }
}
