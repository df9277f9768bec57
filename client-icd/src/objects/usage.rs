//! Which unfinished commands use a memory object.

use std::any::Any;
use std::sync::{Arc, OnceLock, Weak};

use telecl_proto::v1::Id;

use crate::session::Completion;

/// Consecutive commands of one queue that have no completion of their own, since the server is not asked to
/// report their ends. It is dropped once they are known to have ended.
pub(super) struct Stretch {
    /// Enqueues a command that ends after all of them, unless they have ended or there is one already.
    pub close: Box<dyn Fn() + Send + Sync>,
    /// That command.
    pub end: OnceLock<Arc<Completion>>,
}

/// How the client can learn that a command has ended.
#[derive(Clone)]
pub(super) enum End {
    Own(Arc<Completion>),
    Shared(Weak<Stretch>),
}

impl End {
    fn is_past(&self) -> bool {
        match self {
            Self::Own(completion) => completion.has_ended(),
            Self::Shared(stretch) => stretch.strong_count() == 0,
        }
    }

    /// Keeps something alive until the command has ended.
    pub fn keep(&self, kept: impl Any + Send) {
        match self {
            Self::Own(completion) => completion.keep(kept),
            Self::Shared(stretch) => {
                let Some(stretch) = stretch.upgrade() else { return };
                (stretch.close)();
                stretch.end.get().into_iter().zip([kept]).for_each(|(end, kept)| end.keep(kept));
            }
        }
    }
}

/// A list of commands from which those that have ended are dropped now and then.
#[derive(Default)]
pub(super) struct Unfinished {
    /// Each with its queue, if that is in order.
    commands: Vec<(Option<Id>, End)>,
    /// How many were left when the ended ones were last dropped.
    left: usize,
}

impl Unfinished {
    /// The latest command of an `in_order` queue stands for its earlier ones.
    pub fn add(&mut self, in_order: Option<Id>, end: End) {
        let mut recent = self.commands.iter_mut().rev().take(4);
        if let Some((_, earlier)) = recent.find(|(queue, _)| in_order.is_some() && *queue == in_order) {
            *earlier = end;
            return;
        }
        if self.commands.len() > 2 * self.left + 4 {
            self.commands.retain(|(_, end)| !end.is_past());
            self.left = self.commands.len();
        }
        self.commands.push((in_order, end));
    }

    pub fn ends(&self) -> Vec<End> {
        self.commands.iter().map(|(_, end)| end).filter(|end| !end.is_past()).cloned().collect()
    }

    /// Those that have completions of their own.
    pub fn completions(&self) -> Vec<Arc<Completion>> {
        let own = |end| if let End::Own(completion) = end { Some(completion) } else { None };
        self.ends().into_iter().filter_map(own).collect()
    }

    pub fn have_ended(&mut self) -> bool {
        while self.commands.pop_if(|(_, end)| end.is_past()).is_some() {}
        self.commands.is_empty()
    }
}
