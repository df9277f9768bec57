//! The session's own thread. It reads while no thread of the program is waiting, sends the batch that
//! a program leaves open, and connects again when the connection drops or stalls.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use telecl_proto::limits::HEARTBEAT;
use telecl_proto::link::descriptor::above_stdio;
use telecl_proto::link::{Link, Socket, Waker};

use super::Session;

/// The longest that a command stays in an open batch.
const TICK: Duration = Duration::from_millis(1);

/// Ticking goes on for this long after the last batch, since waking the pump costs the program a system call.
const LINGER: Duration = Duration::from_millis(20);

const SOCKET: u64 = 0;
const BELL: u64 = 1;

pub(super) struct Pump {
    epoll: OwnedFd,
    pub waker: Waker,
}

impl Pump {
    pub fn new(socket: &Socket) -> io::Result<Self> {
        let pump =
            Self { epoll: above_stdio(epoll::create(epoll::CreateFlags::CLOEXEC)?)?, waker: Waker::new()? };
        epoll::add(&pump.epoll, &pump.waker, EventData::new_u64(BELL), EventFlags::IN)?;
        pump.watch(socket).map(|()| pump)
    }

    pub fn watch(&self, socket: &Socket) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(SOCKET), EventFlags::IN)?)
    }

    pub fn forget(&self, socket: &Socket) {
        // Fails only for one that it has forgotten already.
        let _ = epoll::delete(&self.epoll, socket);
    }

    /// Says whether the socket is to wake the pump. This does not itself wake it.
    pub fn listen(&self, socket: &Socket, listening: bool) {
        let flags = if listening { EventFlags::IN } else { EventFlags::empty() };
        // Fails only for one that it has forgotten.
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
            self.waker.clear();
        }
        woke(SOCKET)
    }
}

impl Session {
    pub(super) fn run_pump(&self) {
        let (mut ticked, mut busy, mut beaten) = (Instant::now(), Instant::now(), Instant::now());
        while !self.is_lost() {
            let Some(connection) = self.connection() else {
                self.resume().unwrap_or_else(|reason| self.lose(reason));
                continue;
            };
            let link = &connection.link;
            let watched = self.outbox.lock().watched;
            if self.pump.sleep(if watched { TICK } else { HEARTBEAT / 2 }) {
                link.note_woken();
                self.receive();
            }
            if !watched {
                (ticked, busy) = (Instant::now(), Instant::now());
            } else if ticked.elapsed() >= TICK {
                ticked = Instant::now();
                if self.tick(link, busy.elapsed() >= LINGER) {
                    busy = ticked;
                }
            }
            // In shared memory, the front sees to a worker that hangs, and nothing can stall.
            if link.is_shared() || beaten.elapsed() < HEARTBEAT / 2 {
                continue;
            }
            beaten = Instant::now();
            let mut outbox = self.outbox.lock();
            if !std::mem::take(&mut outbox.has_sent) && !link.is_write_blocked() {
                self.send(&mut outbox);
            }
            drop(outbox);
            // The socket is looked at again, in case it was this process that was stopped.
            let is_silent = || self.silence() > self.stall();
            if is_silent() && !link.socket().has_input() && is_silent() {
                self.disconnect(&connection);
                self.lanes.close();
            } else if self.is_unheard() {
                self.disconnect(&connection);
            }
        }
    }

    /// Sends what is waiting, and returns whether anything was. With `may_rest`, stops the ticking if nothing was.
    fn tick(&self, link: &Link, may_rest: bool) -> bool {
        let blocked = link.is_write_blocked();
        if blocked && link.flush().is_err() {
            link.socket().shut_down();
        }
        let sent = self.flush() || blocked;
        let mut outbox = self.outbox.lock();
        let is_empty = outbox.sequencer.open_bytes() == 0 && !outbox.sequencer.owes_acknowledgement();
        if may_rest && !sent && is_empty && !link.is_write_blocked() {
            outbox.watched = false;
        }
        sent
    }
}
