//! The loop in which a thread drives one lane's state machine over a connection.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::endpoint::Endpoint;
use super::machine::LaneMachine;
use crate::link::{Link, Waker};

/// Wakes the lanes of one side when there are chunks to send.
#[derive(Default)]
pub struct Wakers(Mutex<Vec<Weak<Waker>>>);

impl Wakers {
    /// Wakes as many lanes as there are `chunks`, and other lanes the next time.
    pub fn wake(&self, chunks: usize) {
        let mut wakers = self.0.lock();
        wakers.retain(|waker| waker.strong_count() > 0);
        let count = chunks.min(wakers.len());
        wakers.iter().take(count).filter_map(Weak::upgrade).for_each(|waker| waker.wake());
        wakers.rotate_left(count);
    }

    #[doc(hidden)]
    pub fn ring(&self, chunks: usize) {
        self.wake(chunks);
    }
}

/// Serves a lane that remembers nothing of an earlier connection. See [`Lane::serve`].
pub fn run(
    link: &Link,
    wakers: &Wakers,
    endpoint: &impl Endpoint,
    patience: Option<Duration>,
) -> io::Result<Infallible> {
    Lane::new()?.serve(link, wakers, endpoint, patience)
}

/// One side of a numbered lane. It outlasts its connections, so that a drop costs only what was in flight.
pub struct Lane {
    waker: Arc<Waker>,
    machine: LaneMachine,
}

impl Lane {
    pub fn new() -> io::Result<Self> {
        Ok(Self { waker: Arc::new(Waker::new()?), machine: LaneMachine::new(Instant::now()) })
    }

    /// See [`LaneMachine::resumes`].
    pub fn resumes(&self) -> bool {
        self.machine.resumes()
    }

    /// Serves a connection until it fails, and returns why. Both ends send heartbeats. The client's has a
    /// `patience`, and gives up when either direction has been silent for that long.
    pub fn serve(
        &mut self,
        link: &Link,
        wakers: &Wakers,
        endpoint: &impl Endpoint,
        patience: Option<Duration>,
    ) -> io::Result<Infallible> {
        let own = Arc::downgrade(&self.waker);
        wakers.0.lock().push(own.clone());
        let outcome = self.exchange(link, endpoint, patience);
        wakers.0.lock().retain(|waker| !waker.ptr_eq(&own));
        // It may have been woken for a chunk that another lane must now take.
        wakers.wake(usize::MAX);
        outcome
    }

    fn exchange(
        &mut self,
        link: &Link,
        endpoint: &impl Endpoint,
        patience: Option<Duration>,
    ) -> io::Result<Infallible> {
        let Self { waker, machine } = self;
        link.send(machine.connect(endpoint, patience, Instant::now()))?;
        let (mut messages, mut read) = (Vec::new(), link.socket().reads());
        loop {
            link.receive(&mut messages)?;
            let before = std::mem::replace(&mut read, link.socket().reads());
            if read != before {
                machine.note_heard((read - before) as usize, Instant::now());
            }
            messages.drain(..).try_for_each(|message| machine.receive(message, endpoint))?;
            let now = Instant::now();
            if machine.has_stalled(now) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            if link.is_write_blocked() {
                link.wait(true, Some(waker), Some(machine.heartbeat_interval()));
            } else if let Some(frame) = machine.poll_transmit(endpoint, now) {
                machine.note_leaving(&frame, Instant::now());
                link.send(frame)?;
            } else {
                link.wait(true, Some(waker), Some(machine.until_heartbeat(now)));
            }
        }
    }
}
