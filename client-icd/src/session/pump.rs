//! The session's own thread. It reads while no thread of the program is waiting, sends the batch that
//! a program leaves open, and notices a server that has fallen silent.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use telecl_proto::limits::{HEARTBEAT, SILENCE};
use telecl_proto::link::{Bell, Socket};

use super::Session;

/// The longest that a command stays in an open batch.
const TICK: Duration = Duration::from_millis(1);

/// Ticking goes on for this long after the last batch, since waking the pump costs the program a system call.
const LINGER: Duration = Duration::from_millis(20);

const SOCKET: u64 = 0;
const BELL: u64 = 1;

pub(super) struct Pump {
    epoll: OwnedFd,
    pub bell: Bell,
}

impl Pump {
    pub fn new(socket: &Socket) -> io::Result<Self> {
        let pump = Self { epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?, bell: Bell::new()? };
        epoll::add(&pump.epoll, socket, EventData::new_u64(SOCKET), EventFlags::IN)?;
        epoll::add(&pump.epoll, &pump.bell, EventData::new_u64(BELL), EventFlags::IN)?;
        Ok(pump)
    }

    /// Says whether the socket is to wake the pump. This does not itself wake it.
    pub fn listen(&self, socket: &Socket, listening: bool) {
        let flags = if listening { EventFlags::IN } else { EventFlags::empty() };
        // The socket is registered for as long as both live.
        let _ = epoll::modify(&self.epoll, socket, EventData::new_u64(SOCKET), flags);
    }

    /// Returns whether the socket is ready.
    fn sleep(&self, timeout: Duration) -> bool {
        let mut events = [std::mem::MaybeUninit::uninit(); 2];
        let Ok((events, _)) =
            epoll::wait(&self.epoll, &mut events, Timespec::try_from(timeout).ok().as_ref())
        else {
            return false;
        };
        let woke = |source| events.iter().any(|event| { event.data }.u64() == source);
        if woke(BELL) {
            self.bell.clear();
        }
        woke(SOCKET)
    }
}

impl Session {
    pub(super) fn run_pump(&self) {
        let (mut ticked, mut busy) = (Instant::now(), Instant::now());
        while !self.is_lost() {
            let watched = self.outbox.lock().watched;
            if self.pump.sleep(if watched { TICK } else { HEARTBEAT }) {
                self.link.note_woken();
                self.receive();
            }
            if !watched {
                (ticked, busy) = (Instant::now(), Instant::now());
            } else if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                if self.tick(busy.elapsed() >= LINGER) {
                    busy = ticked;
                }
            }
            // The socket is looked at again, in case it was this process that was stopped.
            if self.silence() > SILENCE
                && !self.link.wait(true, None, Some(Duration::ZERO))
                && self.silence() > SILENCE
            {
                self.lose(format_args!("the server has been silent for {SILENCE:?}"));
            }
        }
    }

    /// Sends what is waiting, and returns whether anything was. With `may_rest`, stops the ticking if nothing was.
    fn tick(&self, may_rest: bool) -> bool {
        let blocked = self.link.is_write_blocked();
        if blocked && self.link.flush().is_err() {
            self.link.socket().shut_down();
        }
        let sent = self.flush() || blocked;
        let mut outbox = self.outbox.lock();
        let is_empty = outbox.sequencer.open_bytes() == 0 && !outbox.sequencer.owes_acknowledgement();
        if may_rest && !sent && is_empty && !self.link.is_write_blocked() {
            outbox.watched = false;
        }
        sent
    }
}
