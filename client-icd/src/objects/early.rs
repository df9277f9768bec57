//! Blocking writes that return before the device has their bytes.
//!
//! Such a write holds back every command that can touch its memory, so no program can tell. A later command
//! gets the write in its wait list. A command that is already waiting can only be let go by a user event, so
//! the call that sets one first waits for the writes that such a command may touch.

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

/// One context's early writes.
#[derive(Default)]
pub(super) struct EarlyWrites {
    /// For memory that a kernel can reach through a stored pointer, and so without naming it.
    pointed_to: Fence,
    /// Those that a command which waits for a user event may touch.
    awaited: Unfinished,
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

    /// Notes a write to an object, or with no `target` to SVM or USM. `unset` is the current epoch of user
    /// events, if any of them is unset.
    pub fn add(
        &mut self,
        write: &Arc<Completion>,
        in_order: Option<Id>,
        target: Option<&Memory>,
        unset: Option<u64>,
    ) {
        let fence = Fence(Some((write.clone(), in_order)));
        let storage = target.map(Memory::storage).filter(|storage| !storage.has_address());
        match storage {
            Some(storage) => *storage.fence.lock() = fence,
            None => self.pointed_to = fence,
        }
        if unset.is_some_and(|epoch| storage.is_none_or(|storage| storage.uses.lock().may_be_gated(epoch))) {
            self.awaited.add(in_order, End::Own(write.clone()));
        }
    }

    /// The writes that must have ended before a user event is set.
    pub fn awaited(&self) -> Vec<Arc<Completion>> {
        self.awaited.completions()
    }
}
