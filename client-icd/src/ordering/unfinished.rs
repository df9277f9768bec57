//! Lists of unfinished commands, such as those that use a memory object.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use telecl_proto::v1::Id;

use crate::session::Completion;

/// Consecutive commands of one queue whose ends the worker does not report. The end of a later command stands for theirs.
pub struct Group {
    /// Sets `last`, by enqueueing a marker if need be.
    pub(super) close: Box<dyn Fn() + Send + Sync>,
    /// Once the group is closed: a command that finishes after all of them, or `None` if they had finished already.
    pub(super) last: OnceLock<Option<Arc<Completion>>>,
}

/// How the client can learn that a command has finished.
#[derive(Clone)]
pub enum Tracker {
    Own(Arc<Completion>),
    Group(Arc<Group>),
}

impl Tracker {
    /// A command of an in-order queue stands for the earlier ones, but one that fails may do so ahead of them. So it
    /// counts as unfinished until a later one takes its place.
    fn has_finished(&self, in_order_queue: &Option<Id>) -> bool {
        let is_over = |it: &Arc<Completion>| {
            if in_order_queue.is_some() { it.has_completed() } else { it.has_finished() }
        };
        match self {
            Self::Own(completion) => is_over(completion),
            Self::Group(group) => group.last.get().is_some_and(|last| last.iter().all(is_over)),
        }
    }

    fn is_same_group(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Group(own), Self::Group(other)) if Arc::ptr_eq(own, other))
    }

    /// Keeps something alive until the command has finished.
    pub fn keep(&self, kept: impl Any + Send) {
        match self {
            Self::Own(completion) => completion.keep(kept),
            Self::Group(group) => {
                (group.close)();
                if let Some(Some(last)) = group.last.get() {
                    last.keep(kept);
                }
            }
        }
    }
}

/// A list of commands from which those that have finished are dropped now and then.
#[derive(Default)]
pub struct Unfinished {
    /// Each with its queue, if that is an in-order one.
    commands: Vec<(Option<Id>, Tracker)>,
    /// How many were left when the finished ones were last dropped.
    left: usize,
}

impl Unfinished {
    /// The latest command of an in-order queue stands for its earlier ones.
    pub fn add(&mut self, in_order_queue: Option<Id>, command: &Tracker) {
        let mut recent = self.commands.iter_mut().rev().take(4);
        if let Some((_, earlier)) = recent.find(|(queue, _)| queue.is_some() && *queue == in_order_queue) {
            if !earlier.is_same_group(command) {
                *earlier = command.clone();
            }
            return;
        }
        if self.commands.len() > 2 * self.left + 4 {
            self.commands.retain(|(queue, command)| !command.has_finished(queue));
            self.left = self.commands.len();
        }
        self.commands.push((in_order_queue, command.clone()));
    }

    pub fn trackers(&self) -> Vec<Tracker> {
        let unfinished = self.commands.iter().filter(|(queue, command)| !command.has_finished(queue));
        unfinished.map(|(_, command)| command.clone()).collect()
    }

    /// Those that have completions of their own.
    pub fn completions(&self) -> Vec<Arc<Completion>> {
        let own = |command| if let Tracker::Own(completion) = command { Some(completion) } else { None };
        self.trackers().into_iter().filter_map(own).collect()
    }

    /// Whether all that are unfinished belong to this in-order queue.
    pub fn are_all_in(&self, in_order_queue: Option<Id>) -> bool {
        let is_in = |queue: &Option<Id>| queue.is_some() && *queue == in_order_queue;
        self.commands.iter().all(|(queue, command)| is_in(queue) || command.has_finished(queue))
    }

    pub fn have_all_finished(&mut self) -> bool {
        while self.commands.pop_if(|(queue, command)| command.has_finished(queue)).is_some() {}
        self.commands.is_empty()
    }
}
