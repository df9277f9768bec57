//! What the session is waiting for: replies, unfinished commands, and the host memory that they use.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use opencl_sys::CL_COMPLETE;
use rustc_hash::{FxHashMap, FxHashSet};
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::Twin;
use telecl_proto::v1::{ContextMessage, Id, Reply};
use telecl_proto::{ClResult, ensure};

use super::callbacks::Callback;
use super::transfer::{Direction, Payload, Transfer};
use super::{Completion, LOST, Session};
use crate::host::HostRegion;
use crate::trace;

/// Takes a context's messages.
pub type Listener = Arc<dyn Fn(ContextMessage) + Send + Sync>;

/// What must happen when a command ends.
#[derive(Default)]
pub struct Aftermath {
    /// What must outlive the command.
    pub kept: Vec<Box<dyn Any + Send>>,
    /// The library's own work, done just before the program can see that the command has completed.
    pub on_success: Option<Callback>,
    pub traced: Option<trace::Command>,
}

/// A command whose `Done` has not come.
pub struct Pending {
    pub(super) completion: Arc<Completion>,
    pub(super) transfer: Option<Arc<Transfer>>,
    aftermath: Aftermath,
}

impl Pending {
    pub fn new(completion: Arc<Completion>) -> Self {
        Self { completion, transfer: None, aftermath: Aftermath::default() }
    }

    pub fn of_command(
        completion: Arc<Completion>,
        queue: Id,
        payload: Option<Payload>,
        aftermath: Aftermath,
    ) -> Self {
        Self {
            transfer: payload.map(|payload| Transfer::new(completion.id, queue, payload)),
            completion,
            aftermath,
        }
    }

    /// Lets go of the program's memory first: it may be freed as soon as the status is seen.
    pub(super) fn end(self, status: i32, times: Vec<u64>) {
        if let Some(transfer) = self.transfer {
            transfer.revoke();
        }
        let Aftermath { kept, on_success, traced } = self.aftermath;
        drop(kept);
        if let Some(traced) = traced {
            traced.end(&times);
        }
        if let Some(work) = on_success.filter(|_| status == CL_COMPLETE) {
            work();
        }
        self.completion.advance(status.min(CL_COMPLETE), times);
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    pub replies: FxHashMap<u64, Option<Reply>>,
    pub listeners: FxHashMap<Id, Listener>,
    /// By slab.
    pub twins: FxHashMap<Id, Weak<Twin>>,
    /// The first failure not yet reported, by queue.
    pub failures: FxHashMap<Option<Id>, i32>,
    /// Writes whose bytes the server has not asked for yet.
    pub deferred: FxHashSet<Id>,
    pending: FxHashMap<Id, Pending>,
    /// Where unfinished reads end, by where they start.
    reads: BTreeMap<(usize, u64, u64), usize>,
    longest_read: usize,
    unset_user_events: usize,
    user_epoch: u64,
}

impl Ledger {
    pub fn get(&self, id: Option<Id>) -> Option<&Pending> {
        self.pending.get(&id?)
    }

    /// Has `kept` dropped when a command ends. Gives it back if the command has ended already.
    pub fn keep<T: Any + Send>(&mut self, id: Id, kept: T) -> Result<(), T> {
        let Some(Pending { aftermath, .. }) = self.pending.get_mut(&id) else { return Err(kept) };
        aftermath.kept.push(Box::new(kept));
        Ok(())
    }

    fn insert(&mut self, pending: Pending) {
        let id = pending.completion.id;
        if let Some(read) = pending.transfer.as_ref().and_then(|transfer| transfer.written_addresses()) {
            self.longest_read = self.longest_read.max(read.len());
            self.reads.insert((read.start, id.high, id.low), read.end);
        }
        self.pending.insert(id, pending);
    }

    pub fn remove(&mut self, id: Id) -> Option<Pending> {
        let pending = self.pending.remove(&id)?;
        if let Some(transfer) = &pending.transfer {
            self.deferred.remove(&id);
            transfer.written_addresses().map(|read| self.reads.remove(&(read.start, id.high, id.low)));
            if self.reads.is_empty() {
                self.longest_read = 0;
            }
        }
        Some(pending)
    }

    /// Whether any command is unfinished that does not wait for a user event.
    pub fn has_ungated_commands(&self) -> bool {
        self.pending.values().any(|pending| pending.completion.gate != Some(self.user_epoch))
    }

    pub fn take_all(&mut self) -> Vec<Pending> {
        self.pending.drain().map(|(_, pending)| pending).collect()
    }

    fn is_being_read_into(&self, range: Range<usize>) -> bool {
        let from = (range.start.saturating_sub(self.longest_read), 0, 0);
        self.reads.range(from..(range.end, 0, 0)).any(|(_, &end)| end > range.start)
    }

    pub fn add_user_event(&mut self) -> u64 {
        self.unset_user_events += 1;
        self.user_epoch
    }

    pub fn remove_user_event(&mut self) {
        self.unset_user_events -= 1;
        self.user_epoch += u64::from(self.unset_user_events == 0);
    }
}

impl Session {
    /// Moves on whenever every user event has been set. A command that depended on one in an earlier
    /// epoch can no longer be waiting for the program.
    pub fn user_epoch(&self) -> u64 {
        self.ledger.lock().user_epoch
    }

    /// Makes a write independent of the program's memory, which may be about to be freed.
    pub fn let_go_of_source(&self, write: &Completion) {
        let ledger = self.ledger.lock();
        let Some(transfer) = ledger.get(Some(write.id)).and_then(|pending| pending.transfer.clone()) else {
            return;
        };
        // Until its turn comes, the program or an earlier read may still be putting its bytes there.
        let is_early = ledger.deferred.contains(&write.id)
            && (write.gate == Some(ledger.user_epoch)
                || ledger.is_being_read_into(transfer.addresses.clone()));
        transfer.is_orphaned.store(is_early, SeqCst);
        drop(ledger);
        if !is_early {
            transfer.detach();
        }
    }

    /// Whether a write from this memory must wait until the server asks for it, user events aside.
    pub fn must_defer_write(&self, from: &HostRegion) -> bool {
        let ledger = self.ledger.lock();
        // Chunks sent ahead of a deferred write that they wait for could take all the credit that it needs.
        let could_starve =
            from.extent().bytes() > INLINE_BYTES && (!ledger.deferred.is_empty() || self.lanes.is_crowded());
        could_starve || ledger.is_being_read_into(from.addresses())
    }

    /// Whether a read's chunks could land before those of an earlier read into the same memory. A small
    /// read's bytes cannot: they come in order, with its `Done`.
    pub fn must_defer_read(&self, to: &HostRegion) -> bool {
        to.extent().bytes() > INLINE_BYTES && self.ledger.lock().is_being_read_into(to.addresses())
    }

    pub fn track(self: &Arc<Self>, pending: Pending) -> ClResult {
        let transfer = pending.transfer.clone();
        if transfer.as_ref().is_some_and(|transfer| !transfer.is_small_read()) {
            self.open_lanes();
        }
        let mut ledger = self.ledger.lock();
        // Checked under the lock, so that `lose` cannot miss it.
        ensure(!self.is_lost(), LOST)?;
        if transfer.as_ref().is_some_and(|transfer| transfer.direction == Direction::Deferred) {
            ledger.deferred.insert(pending.completion.id);
        }
        ledger.insert(pending);
        drop(ledger);
        if let Some(transfer) = transfer.filter(|transfer| transfer.direction == Direction::Write) {
            self.lanes.upload(transfer);
        }
        Ok(())
    }

    /// Ends a command or a user event without word from the server.
    pub fn end(&self, id: Id, status: i32) {
        let pending = self.ledger.lock().remove(id);
        if let Some(pending) = pending {
            pending.end(status, Vec::new());
            self.wake();
        }
    }

    /// Reports, once, a command of this queue that failed after its call had returned.
    pub fn take_failure(&self, queue: Id) -> ClResult {
        let mut ledger = self.ledger.lock();
        let failure = ledger.failures.remove(&Some(queue)).or_else(|| ledger.failures.remove(&None));
        failure.or(self.is_lost().then_some(LOST)).map_or(Ok(()), Err)
    }

    /// Says where the server's patches to a slab go, if anywhere.
    pub fn receive_patches(&self, slab: Id, twin: Option<&Arc<Twin>>) {
        let mut ledger = self.ledger.lock();
        match twin {
            Some(twin) => ledger.twins.insert(slab, Arc::downgrade(twin)),
            None => ledger.twins.remove(&slab),
        };
    }

    pub fn listen(&self, context: Id, listener: Option<Listener>) {
        let mut ledger = self.ledger.lock();
        match listener {
            Some(listener) => ledger.listeners.insert(context, listener),
            None => ledger.listeners.remove(&context),
        };
    }
}
