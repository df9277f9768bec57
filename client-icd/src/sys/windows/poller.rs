//! Sleeping until a socket has input. Another thread may mute the socket, and the sleeper then leaves it alone.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use telecl_proto::sys::socket::SLICE;
use telecl_proto::sys::{AsFd, OwnedFd, Waker};

/// Once it has been closed, it does nothing.
pub struct Poller(Mutex<State>);

#[derive(Default)]
struct State {
    waker: Option<Arc<Waker>>,
    /// Each socket, and whether it is muted.
    sockets: Vec<(OwnedFd, bool)>,
    /// Whether the sleeper has left a socket out, and so must be woken to take it in again.
    has_left_out: bool,
}

impl State {
    fn wake(&self) {
        self.waker.iter().for_each(|waker| waker.wake());
    }

    fn unmuted(&self) -> impl Iterator<Item = &OwnedFd> {
        self.sockets.iter().filter(|(_, is_muted)| !is_muted).map(|(socket, _)| socket)
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(State { waker: Some(Waker::new()?.into()), ..State::default() }.into()))
    }

    pub fn close(&self) {
        *self.0.lock() = State::default();
    }

    pub fn add(&self, socket: impl AsFd) -> io::Result<()> {
        let mut state = self.0.lock();
        state.waker.as_ref().ok_or(io::ErrorKind::NotConnected)?.wake();
        state.sockets.push((socket.as_fd().clone(), false));
        Ok(())
    }

    pub fn remove(&self, socket: impl AsFd) {
        self.0.lock().sockets.retain(|(known, _)| known != socket.as_fd());
    }

    pub fn set_muted(&self, socket: impl AsFd, is_muted: bool) {
        let mut state = self.0.lock();
        state.sockets.iter_mut().filter(|(known, _)| known == socket.as_fd()).for_each(|it| it.1 = is_muted);
        if !is_muted && std::mem::take(&mut state.has_left_out) {
            state.wake();
        }
    }

    pub fn wake(&self) {
        self.0.lock().wake();
    }

    /// Sleeps until the socket is ready, `wake` is called, or the time is up. Returns whether the socket is ready. It may
    /// also return early.
    pub fn wait(&self, timeout: Duration) -> bool {
        let started = Instant::now();
        loop {
            let mut state = self.0.lock();
            let Some(waker) = state.waker.clone() else { return false };
            let sockets: Vec<_> = state.unmuted().cloned().collect();
            state.has_left_out = sockets.len() < state.sockets.len();
            drop(state);

            let watched = sockets.iter().map(|fd| PollFd::new(fd.socket(), PollFlags::IN));
            let mut fds: Vec<_> = watched.chain([waker.to_poll()]).collect();
            let left = timeout.saturating_sub(started.elapsed());
            let ready = poll(&mut fds, Timespec::try_from(left.min(SLICE)).ok().as_ref());
            if fds.pop().is_some_and(|woken| !woken.revents().is_empty()) {
                waker.clear();
            }
            let is_wanted = |fd| self.0.lock().unmuted().any(|known| known == fd);
            let has_input = (sockets.iter().zip(&fds))
                .any(|(fd, polled)| (fd.is_shut_down() || !polled.revents().is_empty()) && is_wanted(fd));
            if has_input || ready != Ok(0) || left <= SLICE {
                return has_input;
            }
        }
    }
}
