//! Sleeping until a socket has input. Unlike `poll`, it lets another thread mute the socket without waking the sleeper.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use telecl_proto::sys::Waker;
use telecl_proto::sys::descriptor::above_stdio;

const SOCKET: u64 = 0;
const WAKER: u64 = 1;

/// Once it has been closed, it does nothing.
pub struct Poller(Mutex<Option<Arc<Descriptors>>>);

struct Descriptors {
    epoll: OwnedFd,
    waker: Waker,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let (epoll, waker) = (above_stdio(epoll::create(epoll::CreateFlags::CLOEXEC)?)?, Waker::new()?);
        epoll::add(&epoll, &waker, EventData::new_u64(WAKER), EventFlags::IN)?;
        Ok(Self(Some(Arc::new(Descriptors { epoll, waker })).into()))
    }

    pub fn close(&self) {
        *self.0.lock() = None;
    }

    fn descriptors(&self) -> Option<Arc<Descriptors>> {
        self.0.lock().clone()
    }

    pub fn add(&self, socket: impl AsFd) -> io::Result<()> {
        let open = self.descriptors().ok_or(io::ErrorKind::NotConnected)?;
        Ok(epoll::add(&open.epoll, socket, EventData::new_u64(SOCKET), EventFlags::IN)?)
    }

    pub fn remove(&self, socket: impl AsFd) {
        // This fails only for a socket that has been removed already.
        let _ = self.descriptors().map(|open| epoll::delete(&open.epoll, socket));
    }

    pub fn set_muted(&self, socket: impl AsFd, is_muted: bool) {
        let flags = if is_muted { EventFlags::empty() } else { EventFlags::IN };
        // This fails only for a socket that has been removed.
        let _ = self
            .descriptors()
            .map(|open| epoll::modify(&open.epoll, socket, EventData::new_u64(SOCKET), flags));
    }

    pub fn wake(&self) {
        self.descriptors().inspect(|open| open.waker.wake());
    }

    /// Sleeps until the socket is ready, `wake` is called, or the time is up. Returns whether the socket is ready.
    pub fn wait(&self, timeout: Duration) -> bool {
        let Some(open) = self.descriptors() else { return false };
        let (mut events, timeout) = ([std::mem::MaybeUninit::uninit(); 2], Timespec::try_from(timeout).ok());
        let Ok((events, _)) = epoll::wait(&open.epoll, &mut events, timeout.as_ref()) else { return false };
        let is_ready = |source| events.iter().any(|event| { event.data }.u64() == source);
        if is_ready(WAKER) {
            open.waker.clear();
        }
        is_ready(SOCKET)
    }
}
