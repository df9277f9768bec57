//! Waiting. The first thread to wait drives the connection itself, which saves handing its reply
//! over from another thread. The others sleep until it has read something.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use telecl_proto::ClResult;
use telecl_proto::link::{Link, Waker, spin};

use super::{LOST, Session};

/// A short command is answered sooner than a sleeping thread wakes.
const SPIN: Duration = Duration::from_micros(200);

pub(super) struct Turns {
    reader: Mutex<Option<usize>>,
    changed: Condvar,
    /// Wakes the reader for what another thread has done.
    waker: Waker,
}

impl Turns {
    pub fn new() -> io::Result<Self> {
        Ok(Self { reader: Mutex::new(None), changed: Condvar::new(), waker: Waker::new()? })
    }
}

impl Session {
    pub(super) fn drive_until(&self, done: impl Fn() -> bool) -> ClResult {
        let over = || done() || self.drained.load(SeqCst);
        let mut flushed = false;
        loop {
            let mut reader = self.turns.reader.lock();
            if reader.is_none() {
                *reader = Some(this_thread());
                drop(reader);
                self.drive(&over);
                *self.turns.reader.lock() = None;
                self.turns.changed.notify_all();
                break;
            } else if !std::mem::replace(&mut flushed, true) {
                drop(reader);
                self.flush();
            } else if over() {
                break;
            } else {
                self.turns.changed.wait(&mut reader);
            }
        }
        if done() { Ok(()) } else { Err(LOST) }
    }

    fn drive(&self, over: &impl Fn() -> bool) {
        loop {
            match self.connection() {
                Some(connection) => self.drive_on(&connection.link, &|| {
                    over() || self.connection().is_none_or(|now| !Arc::ptr_eq(&now, &connection))
                }),
                None if over() => {}
                None => {
                    self.flush();
                    self.turns.waker.wait(None);
                }
            }
            if over() {
                return;
            }
        }
    }

    fn drive_on(&self, link: &Link, over: &impl Fn() -> bool) {
        // The pump must not wake for the reply. Shared memory wakes nobody while this thread polls it.
        let is_shared = link.attend(true);
        let mut is_pump_deaf = false;
        let mut deafen_pump = || {
            if !std::mem::replace(&mut is_pump_deaf, true) {
                self.pump.listen(link.socket(), false);
            }
        };
        if !is_shared {
            deafen_pump();
        }
        self.flush();
        let started = Instant::now();
        while !over() {
            let timeout = (started.elapsed() < SPIN && spin::yield_core()).then_some(Duration::ZERO);
            if timeout.is_none() {
                deafen_pump();
            }
            if link.wait(true, Some(&self.turns.waker), timeout) {
                self.receive();
            }
        }
        if link.attend(false) && link.wait(true, None, Some(Duration::ZERO)) {
            self.receive();
        }
        if is_pump_deaf {
            self.pump.listen(link.socket(), true);
        }
    }

    /// Has every waiter look again at what it waits for.
    pub(super) fn wake(&self) {
        if self.turns.reader.lock().is_some_and(|reader| reader != this_thread()) {
            self.turns.waker.wake();
        }
        self.turns.changed.notify_all();
    }
}

/// Unlike `thread::current`, this works in the destructors of a thread that is ending.
fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
