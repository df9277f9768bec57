//! Keeping together the commands that one call enqueues.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use crate::guest;
use crate::lock::{Mutex, MutexGuard, rank};

/// While a thread has a queue's turn, no other thread's command enters that queue. An ordinary command only looks at
/// `holder`, under the lock that puts its context's commands in one order.
#[derive(Default)]
pub struct Turn {
    lock: Mutex<(), rank::Turn>,
    /// A number from [`guest::caller`], or 0.
    holder: AtomicU64,
}

pub struct TakenTurn<'a> {
    holder: &'a AtomicU64,
    _lock: MutexGuard<'a, (), rank::Turn>,
}

impl Turn {
    pub fn take(&self) -> TakenTurn<'_> {
        let lock = self.lock.lock();
        self.holder.store(guest::caller(), SeqCst);
        TakenTurn { holder: &self.holder, _lock: lock }
    }

    fn is_anothers(&self) -> bool {
        let holder = self.holder.load(SeqCst);
        holder != 0 && holder != guest::caller()
    }

    /// Returns the guard that `lock` has given at a time when no other thread had the turn.
    pub fn wait<G>(&self, lock: impl Fn() -> G) -> G {
        loop {
            let guard = lock();
            if !self.is_anothers() {
                return guard;
            }
            drop(guard);
            drop(self.lock.lock());
        }
    }
}

impl Drop for TakenTurn<'_> {
    fn drop(&mut self) {
        self.holder.store(0, SeqCst);
    }
}
