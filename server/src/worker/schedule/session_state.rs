//! The part of the schedule that is common to all queues, which every task may change.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use telecl_proto::v1::Id;

use super::event::{EventState, Woken};
use super::pending_notices::PendingNotices;
use super::turn::Turn;
use crate::worker::bulk::Bulk;

/// In one pass, a queue submits or finishes about this many commands at most.
pub const PASS_TASKS: usize = 256;

pub struct SessionState<E> {
    pub bulk: Arc<Bulk>,
    /// The events that have not finished, and those that have failed and are not yet released.
    pub events: FxHashMap<Id, Rc<EventState<E>>>,
    pub woken: Woken<E>,
    pub notices: PendingNotices,
    pub turn: Turn,
    /// The commands that are with the driver, plus the KiB of data that unfinished commands hold.
    pub load: usize,
    /// How many commands are unfinished.
    pub tasks: usize,
    /// Whether the driver may be running commands of more than one queue.
    pub has_several_busy_queues: bool,
    /// Whether the latest pass over the queues has changed anything.
    pub moved: bool,
}

impl<E> SessionState<E> {
    pub fn new(bulk: Arc<Bulk>) -> Self {
        Self {
            bulk,
            events: FxHashMap::default(),
            woken: Woken::new(),
            notices: PendingNotices::default(),
            turn: Turn::default(),
            load: 0,
            tasks: 0,
            has_several_busy_queues: false,
            moved: false,
        }
    }
}
