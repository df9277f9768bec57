//! The command stream in shared memory: the same frames as on a socket, in a ring for each direction.
//! The socket stays open, to wake a side that sleeps and to show each side that the other is alive.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;

use super::frame::Deframer;
use super::socket::{Socket, closed};
use crate::limits::MESSAGE_BYTES;
use crate::raw::Sink;
use crate::shared::{Arena, Flow, RING_CAPACITY as CAPACITY, RingHeader};

pub struct Rings {
    arena: Arc<Arena>,
    outgoing: Flow,
    incoming: Flow,
    sender: Mutex<Sender>,
    receiver: Mutex<Receiver>,
    /// This side's own counts, since the peer may have overwritten those in the headers.
    written: AtomicU64,
    read: AtomicU64,
    is_blocked: AtomicBool,
    is_closed: AtomicBool,
}

/// The frames that are waiting for room in the ring.
type Sender = VecDeque<Bytes>;

struct Receiver {
    copied: BytesMut,
    deframer: Deframer,
}

impl Rings {
    pub fn new(arena: Arc<Arena>, outgoing: Flow) -> Self {
        Self {
            arena,
            outgoing,
            incoming: if let Flow::ToServer = outgoing { Flow::ToClient } else { Flow::ToServer },
            sender: Mutex::default(),
            receiver: Receiver { copied: BytesMut::new(), deframer: Deframer::new(MESSAGE_BYTES) }.into(),
            written: 0.into(),
            read: 0.into(),
            is_blocked: false.into(),
            is_closed: false.into(),
        }
    }

    fn header(&self, flow: Flow) -> &RingHeader {
        self.arena.ring_header(flow)
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked.load(SeqCst)
    }

    /// Whether there is something to read (if `to_read`), there is room for blocked bytes, or the peer has gone.
    pub fn is_ready(&self, to_read: bool) -> bool {
        let used = || self.written.load(SeqCst).wrapping_sub(self.header(self.outgoing).read.0.load(SeqCst));
        (to_read && self.header(self.incoming).written.0.load(SeqCst) != self.read.load(SeqCst))
            || (self.is_blocked() && used() != CAPACITY as u64)
            || self.is_closed.load(SeqCst)
    }

    /// Tells the peer whether this side is polling the ring and so needs no wake-up. Returns the previous setting.
    pub fn attend(&self, is_attending: bool) -> bool {
        self.header(self.incoming).is_attended.0.swap(is_attending.into(), SeqCst) != 0
    }

    /// Reads the bytes with which the peer woke this side, so that it will send another when one is needed.
    pub fn take_wake_ups(&self, socket: &Socket) {
        self.is_closed.fetch_or(!socket.discard_wake_ups(), SeqCst);
        self.header(self.incoming).is_woken.0.store(0, SeqCst);
    }

    fn wake_peer(&self, socket: &Socket) {
        let theirs = self.header(self.outgoing);
        if theirs.is_attended.0.load(SeqCst) == 0 && theirs.is_woken.0.swap(1, SeqCst) == 0 {
            socket.send_wake_up();
        }
    }

    /// Writes what fits of the waiting frames and then of `frame`.
    pub fn send(&self, socket: &Socket, frame: Option<Bytes>) -> io::Result<()> {
        let (mut waiting, header) = (self.sender.lock(), self.header(self.outgoing));
        waiting.extend(frame);
        let before = self.written.load(SeqCst);
        while let Some(frame) = waiting.front_mut() {
            let written = self.written.load(SeqCst);
            let (at, used) = (written as usize % CAPACITY, distance(header.read.0.load(SeqCst), written)?);
            let count = frame.len().min(CAPACITY - used).min(CAPACITY - at);
            if count == 0 {
                // Look once more after setting the flag, since the reader may have made room before it saw the flag.
                if self.is_blocked.swap(true, SeqCst) {
                    break;
                }
                header.is_blocked.0.store(1, SeqCst);
                continue;
            }
            self.arena.ring(self.outgoing).slice(at..at + count).copy_from(frame[..count].into());
            frame.advance(count);
            if frame.is_empty() {
                waiting.pop_front();
            }
            self.written.store(written + count as u64, SeqCst);
            header.written.0.store(written + count as u64, SeqCst);
        }
        if waiting.is_empty() && self.is_blocked.swap(false, SeqCst) {
            header.is_blocked.0.store(0, SeqCst);
        }
        if self.written.load(SeqCst) != before {
            self.wake_peer(socket);
        }
        if self.is_closed.load(SeqCst) { Err(closed()) } else { Ok(()) }
    }

    /// Appends the messages that are now complete.
    pub fn receive(&self, socket: &Socket, messages: &mut Vec<Bytes>) -> io::Result<()> {
        let (mut receiver, header) = (self.receiver.lock(), self.header(self.incoming));
        let Receiver { copied, deframer } = &mut *receiver;
        let (was_closed, read) = (self.is_closed.load(SeqCst), self.read.load(SeqCst));
        let (at, count) = (read as usize % CAPACITY, distance(read, header.written.0.load(SeqCst))?);
        if count > 0 {
            let (ring, first) = (self.arena.ring(self.incoming).as_bytes(), count.min(CAPACITY - at));
            copied.append(ring.slice(at..at + first));
            copied.append(ring.slice(0..count - first));
            self.read.store(read + count as u64, SeqCst);
            header.read.0.store(read + count as u64, SeqCst);
            if header.is_blocked.0.load(SeqCst) != 0 {
                self.wake_peer(socket);
            }
            deframer.feed(copied.split().freeze());
            while let Some(message) = deframer.next_message()? {
                messages.push(message);
            }
        }
        match was_closed {
            true => Err(closed()),
            false if self.is_blocked() => self.send(socket, None).or(Ok(())),
            false => Ok(()),
        }
    }
}

/// How many bytes are in a ring with these counts. The peer writes one of them, so they may make no sense.
fn distance(read: u64, written: u64) -> io::Result<usize> {
    let bytes = written.checked_sub(read).filter(|&bytes| bytes <= CAPACITY as u64);
    bytes
        .map(|bytes| bytes as usize)
        .ok_or_else(|| io::Error::other("the shared memory has been overwritten"))
}
