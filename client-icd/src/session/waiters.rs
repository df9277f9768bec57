//! The program's threads that wait for the server. The first reads the connection itself, which saves handing its
//! reply over from another thread. The others sleep until it has read something.

use std::io;
use std::sync::Arc;

use parking_lot::Condvar;
use telecl_proto::link::Waker;

use crate::lock::{Mutex, rank};

pub struct Waiters {
    /// The thread that is reading.
    reader: Mutex<Option<usize>, rank::Waiters>,
    changed: Condvar,
    /// Wakes the reader for what another thread has done. A closed session has none.
    reader_waker: Mutex<Option<Arc<Waker>>>,
}

impl Waiters {
    pub fn new() -> io::Result<Self> {
        let reader_waker = Some(Arc::new(Waker::new()?)).into();
        Ok(Self { reader: Mutex::new(None), changed: Condvar::new(), reader_waker })
    }

    /// Call it once the session is over. Nobody waits after that.
    pub fn close(&self) {
        self.wake();
        *self.reader_waker.lock() = None;
    }

    /// Returns once `is_over`. If this thread becomes the reader, it calls `read`, which must return only then too.
    /// Otherwise it calls `before_sleeping` once.
    pub fn wait(
        &self,
        is_over: impl Fn() -> bool,
        read: impl FnOnce(&Waker),
        before_sleeping: impl FnOnce(),
    ) {
        let mut before_sleeping = Some(before_sleeping);
        loop {
            let mut reader = self.reader.lock();
            if reader.is_none() {
                *reader = Some(this_thread());
                drop(reader);
                let waker = self.reader_waker.lock().clone();
                waker.inspect(|waker| read(waker));
                *self.reader.lock() = None;
                self.changed.notify_all();
                return;
            } else if let Some(prepare) = before_sleeping.take() {
                drop(reader);
                prepare();
            } else if is_over() {
                return;
            } else {
                reader.wait(&self.changed);
            }
        }
    }

    /// Has every waiter look again at what it waits for.
    pub fn wake(&self) {
        if self.reader.lock().is_some_and(|reader| reader != this_thread()) {
            self.reader_waker.lock().iter().for_each(|waker| waker.wake());
        }
        self.changed.notify_all();
    }
}

/// Unlike `thread::current`, this works in the destructors of a thread that is ending.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
