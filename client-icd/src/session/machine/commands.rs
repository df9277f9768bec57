//! The commands and user events that have not finished, and the host memory that they use.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use super::reads::Reads;
use super::transfer::{Direction, Transfer};

/// A command whose `Done` has not come, or a user event that has not been set.
pub struct Tracked<T> {
    /// What the machine's owner keeps for it. The machine only hands it back.
    pub data: T,
    pub transfer: Option<Arc<Transfer>>,
    /// The user epoch (see `Commands::user_epoch`) in which it depended on a user event, if it did.
    pub gate: Option<u64>,
}

/// Where a command stands among the queues.
#[derive(Default)]
pub(super) struct Order {
    /// A user event has none.
    pub queue: Option<Id>,
    /// The other queues that have a command which waits for it.
    pub followers: Vec<Id>,
    /// Whether its end is held back for something outside this session.
    pub is_held: bool,
    /// How many commands had been tracked before it.
    pub number: u64,
}

/// A write that waits for the worker to ask for its bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DeferredWrite {
    FromProgram,
    /// The program has released the object, and may free the memory. It is copied when the worker asks.
    Orphaned,
}

pub struct Commands<T> {
    by_event: FxHashMap<Id, (Tracked<T>, Order)>,
    /// The transfers of commands that have finished, and are being run again.
    pub(super) stand_ins: FxHashMap<Id, Arc<Transfer>>,
    pub(super) deferred_writes: FxHashMap<Id, DeferredWrite>,
    pub(super) reads: Reads,
    unset_user_events: usize,
    user_epoch: u64,
    inserted: u64,
}

impl<T> Default for Commands<T> {
    fn default() -> Self {
        Self {
            by_event: FxHashMap::default(),
            stand_ins: FxHashMap::default(),
            deferred_writes: FxHashMap::default(),
            reads: Reads::default(),
            unset_user_events: 0,
            user_epoch: 0,
            inserted: 0,
        }
    }
}

impl<T> Commands<T> {
    pub fn data(&mut self, event: Id) -> Option<&mut T> {
        self.by_event.get_mut(&event).map(|(tracked, _)| &mut tracked.data)
    }

    pub(super) fn order(&mut self, event: Id) -> Option<&mut Order> {
        self.by_event.get_mut(&event).map(|(_, order)| order)
    }

    pub fn transfer(&self, event: Option<Id>) -> Option<&Arc<Transfer>> {
        let event = event?;
        self.by_event
            .get(&event)
            .map_or_else(|| self.stand_ins.get(&event), |(tracked, _)| tracked.transfer.as_ref())
    }

    pub(super) fn insert(&mut self, event: Id, tracked: Tracked<T>) {
        match tracked.transfer.as_deref() {
            Some(Transfer { direction: Direction::Read, addresses, .. }) => {
                self.reads.insert(event, addresses)
            }
            Some(Transfer { direction: Direction::DeferredWrite, .. }) => {
                self.deferred_writes.insert(event, DeferredWrite::FromProgram);
            }
            _ => {}
        }
        self.by_event.insert(event, (tracked, Order { number: self.inserted, ..Order::default() }));
        self.inserted += 1;
    }

    pub fn remove(&mut self, event: Id) -> Option<Tracked<T>> {
        let (tracked, _) = self.by_event.remove(&event)?;
        if let Some(transfer) = &tracked.transfer {
            self.deferred_writes.remove(&event);
            self.reads.remove(event, &transfer.addresses);
        }
        Some(tracked)
    }

    pub(super) fn events(&self) -> Vec<Id> {
        self.by_event.keys().copied().collect()
    }

    /// The events and transfers of the commands that have one, in the order of those commands.
    pub(super) fn transfers(&self) -> Vec<(Id, &Arc<Transfer>)> {
        let numbered = self.by_event.iter().map(|(&event, (tracked, order))| (order.number, event, tracked));
        let mut all: Vec<_> =
            numbered.filter_map(|(number, event, it)| Some((number, event, it.transfer.as_ref()?))).collect();
        all.sort_unstable_by_key(|&(number, ..)| number);
        all.into_iter().map(|(_, event, transfer)| (event, transfer)).collect()
    }

    /// Has every transfer start again, for a worker that has none of them.
    pub(super) fn restart_transfers(&mut self) {
        let own = self
            .by_event
            .iter()
            .filter_map(|(event, (tracked, _))| Some((event, tracked.transfer.as_ref()?)));
        for (&event, transfer) in own.chain(&self.stand_ins) {
            transfer.restart();
            if transfer.direction == Direction::DeferredWrite {
                self.deferred_writes.entry(event).or_insert(DeferredWrite::FromProgram);
            }
        }
    }

    pub(super) fn remove_stand_in(&mut self, event: Id) -> Option<Arc<Transfer>> {
        self.deferred_writes.remove(&event);
        self.stand_ins.remove(&event)
    }

    /// Notes that the program may be about to free the memory that a write takes its bytes from. Returns the write if
    /// it must be [detached](Transfer::detach) from that memory now. `is_being_filled` says that another session's read may reach it.
    pub fn orphan_write(&mut self, event: Id, is_being_filled: bool) -> Option<Arc<Transfer>> {
        let (Tracked { transfer, gate, .. }, _) = self.by_event.get(&event)?;
        let write = transfer.clone()?;
        // Until the worker asks, the program or an earlier read may still be putting the write's bytes there.
        let is_too_soon = is_being_filled
            || *gate == Some(self.user_epoch)
            || self.reads.may_reach(write.addresses.clone());
        match self.deferred_writes.get_mut(&event) {
            Some(deferred) if is_too_soon => {
                *deferred = DeferredWrite::Orphaned;
                None
            }
            _ => Some(write),
        }
    }

    /// A number that goes up whenever the last unset user event is set. A command that depended on a user event in an
    /// earlier epoch can no longer be waiting for the program.
    pub fn user_epoch(&self) -> u64 {
        self.user_epoch
    }

    /// Counts a new user event, and returns its epoch.
    pub fn add_user_event(&mut self) -> u64 {
        self.unset_user_events += 1;
        self.user_epoch
    }

    pub fn note_user_event_set(&mut self) {
        self.unset_user_events -= 1;
        self.user_epoch += u64::from(self.unset_user_events == 0);
    }

    /// Whether anything is unfinished but user events.
    pub fn has_any_enqueued(&self) -> bool {
        self.by_event.values().any(|(_, order)| order.queue.is_some())
    }

    /// Whether any command is unfinished that does not wait for a user event.
    pub fn has_any_ungated(&self) -> bool {
        self.all().any(|tracked| tracked.gate != Some(self.user_epoch))
    }

    pub fn all(&self) -> impl Iterator<Item = &Tracked<T>> {
        self.by_event.values().map(|(tracked, _)| tracked)
    }

    /// Closes the descriptor by which reads are checked. Call it once no command is left.
    pub fn close(&mut self) {
        self.reads = Reads::default();
    }
}
