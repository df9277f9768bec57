//! The library's locks, and the one order in which a thread may take them.
//!
//! Every lock has a [`rank`]. A thread may take a lock only if it holds none of the same or a later rank. Builds with
//! debug assertions panic when it does, so a test finds a possible deadlock without having to hit it.
//!
//! Dropping an object can take locks too, so an object that may be on its last reference is dropped after the guard.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// A place in the order. Locks with lower numbers are taken first.
pub trait Rank {
    const NUMBER: u32;
    const NAME: &str;
}

macro_rules! ranks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        enum Order { $($name),* }
        $(
            $(#[$doc])*
            pub enum $name {}

            impl super::Rank for $name {
                const NUMBER: u32 = Order::$name as u32;
                const NAME: &str = stringify!($name);
            }
        )*
    };
}

/// The ranks, in the order in which they are taken.
pub mod rank {
    ranks! {
        /// One for each queue. It is held by a call that enqueues several commands.
        Turn,
        /// Held while the bytes that a buffer has kept on the host are sent, before its first use.
        FirstUse,
        /// Held while one thread waits for the server on behalf of all, as when it opens a session or makes a slab.
        Request,
        /// A kernel's arguments, while a launch looks up what they point to.
        Arguments,
        /// One for each context. It puts the context's commands in one order.
        Submit,
        /// Held by the thread that reads the connection and acts on what has come.
        Receive,
        /// What the client knows of one queue's progress.
        Queue,
        /// A table of one object. Dropping an entry may tell the server to release something.
        Object,
        /// The list of threads that wait for the server.
        Waiters,
        /// The session's state machine and its attachment.
        Session,
        /// How far one write has been sent.
        Upload,
        /// The host memory of one transfer.
        HostMemory,
        /// No other lock is taken under it.
        Leaf,
    }
}

thread_local! {
    /// One bit for each rank that this thread holds.
    static HELD: Cell<u32> = const { Cell::new(0) };
}

/// Records that this thread holds a rank, until it is dropped. It also stands in for a lock of another crate.
pub struct Held<R: Rank>(PhantomData<*const R>);

impl<R: Rank> Held<R> {
    #[track_caller]
    pub fn enter() -> Self {
        if cfg!(debug_assertions) {
            let held = HELD.get();
            assert!(held >> R::NUMBER == 0, "a lock of rank {} is taken out of order: {held:#b}", R::NAME);
            HELD.set(held | 1 << R::NUMBER);
        }
        Self(PhantomData)
    }
}

impl<R: Rank> Drop for Held<R> {
    fn drop(&mut self) {
        if cfg!(debug_assertions) {
            HELD.set(HELD.get() & !(1 << R::NUMBER));
        }
    }
}

/// Goes before each of the program's callbacks and each write of a kernel's output, which may block for any time.
#[track_caller]
pub fn assert_none_held() {
    debug_assert_eq!(HELD.get(), 0, "the program's code or output is about to run under a lock");
}

pub struct Guard<G, R: Rank> {
    inner: G,
    _held: Held<R>,
}

impl<G, R: Rank> Guard<G, R> {
    #[track_caller]
    fn take(lock: impl FnOnce() -> G) -> Self {
        Self { _held: Held::enter(), inner: lock() }
    }
}

impl<G: Deref, R: Rank> Deref for Guard<G, R> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.inner
    }
}

impl<G: DerefMut, R: Rank> DerefMut for Guard<G, R> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.inner
    }
}

pub type MutexGuard<'a, T, R> = Guard<parking_lot::MutexGuard<'a, T>, R>;

impl<T, R: Rank> MutexGuard<'_, T, R> {
    pub fn wait(&mut self, condition: &parking_lot::Condvar) {
        condition.wait(&mut self.inner);
    }
}

pub struct Mutex<T, R = rank::Leaf>(parking_lot::Mutex<T>, PhantomData<R>);

impl<T, R: Rank> Mutex<T, R> {
    pub const fn new(value: T) -> Self {
        Self(parking_lot::Mutex::new(value), PhantomData)
    }

    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T, R> {
        Guard::take(|| self.0.lock())
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T, R>> {
        self.0.try_lock().map(|inner| Guard::take(|| inner))
    }

    pub fn try_lock_for(&self, timeout: Duration) -> Option<MutexGuard<'_, T, R>> {
        self.0.try_lock_for(timeout).map(|inner| Guard::take(|| inner))
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

impl<T: Default, R: Rank> Default for Mutex<T, R> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T, R: Rank> From<T> for Mutex<T, R> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

pub struct RwLock<T, R>(parking_lot::RwLock<T>, PhantomData<R>);

impl<T, R: Rank> RwLock<T, R> {
    pub fn new(value: T) -> Self {
        Self(parking_lot::RwLock::new(value), PhantomData)
    }

    #[track_caller]
    pub fn read(&self) -> Guard<parking_lot::RwLockReadGuard<'_, T>, R> {
        Guard::take(|| self.0.read())
    }

    #[track_caller]
    pub fn write(&self) -> Guard<parking_lot::RwLockWriteGuard<'_, T>, R> {
        Guard::take(|| self.0.write())
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    fn locks() -> (Mutex<(), rank::Queue>, Mutex<(), rank::Session>) {
        Default::default()
    }

    #[test]
    fn locks_may_be_taken_in_order_and_released_in_any() {
        let (queue, session) = locks();
        let (first, second) = (queue.lock(), session.lock());
        drop(first);
        assert_eq!(HELD.get(), 1 << rank::Session::NUMBER);
        drop(second);
        assert_none_held();
    }

    #[test]
    #[should_panic = "rank Queue is taken out of order"]
    fn an_earlier_rank_cannot_follow_a_later_one() {
        let (queue, session) = locks();
        let _both = (session.lock(), queue.lock());
    }

    #[test]
    #[should_panic = "rank Queue is taken out of order"]
    fn two_locks_of_one_rank_cannot_be_held_together() {
        let (one, other) = (locks().0, locks().0);
        let _both = (one.lock(), other.lock());
    }

    #[test]
    #[should_panic = "about to run under a lock"]
    fn a_callback_cannot_run_under_a_lock() {
        let (queue, _) = locks();
        let _guard = queue.lock();
        assert_none_held();
    }
}
