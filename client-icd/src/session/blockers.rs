//! Which user events keep a command from running.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Some of the user events that a command is sure to wait for. Each has a flag, which is raised once it has been set.
#[derive(Clone, Default)]
pub struct Blockers(Vec<Arc<AtomicBool>>);

impl Blockers {
    /// It keeps the oldest, which are the likeliest never to be set.
    const MOST: usize = 4;

    /// A user event is its own only blocker.
    pub(super) fn of_user_event() -> Self {
        Self(vec![Arc::default()])
    }

    pub(super) fn note_all_set(&self) {
        self.0.iter().for_each(|is_set| is_set.store(true, SeqCst));
    }

    pub(super) fn is_any_unset(&self) -> bool {
        self.0.iter().any(|is_set| !is_set.load(SeqCst))
    }

    pub fn add_all(&mut self, others: &Self) {
        self.0.retain(|is_set| !is_set.load(SeqCst));
        for other in others.0.iter().filter(|is_set| !is_set.load(SeqCst)) {
            if self.0.len() < Self::MOST && !self.0.iter().any(|own| Arc::ptr_eq(own, other)) {
                self.0.push(other.clone());
            }
        }
    }
}
