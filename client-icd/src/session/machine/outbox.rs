//! The batch that is being filled, and when it leaves.
//!
//! A command for the device leaves at once if the last batch left long enough ago: see [`Outbox::offer`]. Otherwise
//! a batch leaves at a flush, at a wait, at [`BATCH_BYTES`], or at the next tick. Batches are numbered, and kept until
//! the worker acknowledges them, so that a new connection can send what the last one lost.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use telecl_proto::batch::{Batch, BatchError};
use telecl_proto::limits::HEARTBEAT;
use telecl_proto::link::frame;
use telecl_proto::packed_launch::PlainCommand;
use telecl_proto::sequence::{SequenceError, Sequencer};
use telecl_proto::v1::{Command, Notice};

/// A batch leaves at this size, so that the device can start while the program is still enqueueing.
pub(super) const BATCH_BYTES: usize = 8 << 10;

/// A program that is this far ahead of the server waits.
pub(super) const UNACKNOWLEDGED_BYTES: usize = 16 << 20;

/// The longest that a command stays in an open batch.
pub(super) const TICK: Duration = Duration::from_millis(1);

/// The tick for a program that has lately left commands in a batch and gone on to other work.
pub(super) const SHORT_TICK: Duration = Duration::from_micros(200);

/// The least time between two batches that nobody has asked for, which is several times what sending one costs.
pub(super) const NETWORK_GAP: Duration = Duration::from_micros(100);
pub(super) const SHARED_MEMORY_GAP: Duration = Duration::from_micros(2);

/// A burst is brief if the program waits within this time of its first command. Sending such a burst in parts gains
/// next to nothing, and wakes a CPU device's threads for each part.
pub(super) const BRIEF: Duration = Duration::from_micros(10);

/// After this many brief bursts in a row, the next is expected to be brief too.
pub(super) const BRIEF_BURSTS: u8 = 4;

/// Ticking goes on for this long after the last batch, since starting it again costs the program a system call.
pub(super) const LINGER: Duration = Duration::from_millis(20);

/// The timer that sends a batch which the program leaves open. It stops while there is nothing to send, so that an idle
/// session costs no CPU.
#[derive(Clone, Copy, Default, PartialEq)]
enum Ticker {
    #[default]
    Stopped,
    /// It starts at the next `tick`. Commands are added without reading the clock.
    Starting,
    Running {
        last_tick: Instant,
        last_busy: Instant,
    },
}

#[derive(Default)]
pub(super) struct Outbox {
    sequencer: Sequencer,
    /// Frames that are ready for the current connection.
    frames: VecDeque<Bytes>,
    is_connected: bool,
    ticker: Ticker,
    /// Whether the ticker has been started since `take_timer_change` was last called.
    has_timer_changed: bool,
    has_sent_since_heartbeat: bool,
    least_gap: Duration,
    burst: Option<Burst>,
    /// How many bursts in a row have been brief. One counts when its wait comes.
    brief_bursts: u8,
    /// Whether the program has flushed or waited since its latest command for the device.
    is_flushed: bool,
    /// Whether a thread is about to flush, so that the open batch needs no timer.
    is_flush_due: bool,
    /// Whether the open batch has a command for the device.
    has_held_command: bool,
    /// When a tick last sent commands that the program had left behind.
    last_rescue: Option<Instant>,
}

/// The commands for the device that have followed each other since the program last waited or rested.
#[derive(Clone, Copy)]
struct Burst {
    first: Instant,
    latest: Instant,
    last_sent: Instant,
    /// How many brief bursts in a row have come just before it.
    brief_before: u8,
}

impl Outbox {
    /// Adds a command to the batch, and returns its encoded size.
    pub fn push(&mut self, command: &Command) -> usize {
        let bytes = self.sequencer.push(command);
        self.seal_if_full();
        bytes
    }

    pub fn push_plain_launch(&mut self, command: PlainCommand) -> usize {
        let bytes = self.sequencer.push_plain_launch(command);
        self.seal_if_full();
        bytes
    }

    fn seal_if_full(&mut self) {
        if self.sequencer.open_bytes() >= BATCH_BYTES {
            self.seal();
        }
    }

    /// Follows a command for the device. At the start of a burst the device is probably idle, so commands leave
    /// promptly. As the burst goes on they leave in ever larger batches: either the device has a backlog by then, or
    /// the program is the slower of the two.
    pub fn offer(&mut self, now: Instant) {
        self.has_held_command = self.sequencer.open_bytes() > 0;
        let is_first = std::mem::take(&mut self.is_flushed);
        let Some(burst) = self.burst.as_mut().filter(|burst| now - burst.latest < TICK) else {
            self.burst = Some(Burst { first: now, latest: now, last_sent: now, brief_before: 0 });
            self.brief_bursts = 0;
            return self.send_open_batch();
        };
        if is_first {
            // The flush came after the latest command, and sent it.
            (burst.first, burst.last_sent) = (now, burst.latest);
            burst.brief_before = std::mem::take(&mut self.brief_bursts);
        }
        burst.latest = now;
        let is_wait_near = burst.brief_before >= BRIEF_BURSTS && now - burst.first < BRIEF;
        if !is_wait_near && now - burst.last_sent >= ((now - burst.first) / 4).clamp(self.least_gap, TICK) {
            burst.last_sent = now;
            self.send_open_batch();
        }
    }

    fn send_open_batch(&mut self) {
        if self.sequencer.open_bytes() > 0 {
            self.seal();
        }
    }

    /// Notes that the caller will call `flush` next.
    pub fn expect_flush(&mut self, now: Instant) {
        self.is_flush_due = true;
        if let Some(burst) = self.burst.filter(|burst| now - burst.first < BRIEF) {
            self.brief_bursts = burst.brief_before.saturating_add(1);
        }
    }

    /// Goes on with another worker's numbering, and returns the old one. Call `adopt_connection` next.
    pub fn replace_sequencer(&mut self, sequencer: Sequencer) -> Sequencer {
        self.disconnect();
        std::mem::replace(&mut self.sequencer, sequencer)
    }

    pub fn has_room(&self) -> bool {
        self.sequencer.kept_bytes() <= UNACKNOWLEDGED_BYTES
    }

    /// Sends all that the program has enqueued, because it has asked for that or is about to wait.
    pub fn flush(&mut self) {
        (self.is_flushed, self.is_flush_due) = (true, false);
        self.send_what_is_due();
    }

    /// Sends the open batch, or an acknowledgement that is owed. Returns whether there was either.
    fn send_what_is_due(&mut self) -> bool {
        let is_due = self.sequencer.open_bytes() > 0 || self.sequencer.owes_acknowledgement();
        if is_due {
            self.seal();
        }
        is_due
    }

    /// Sends a heartbeat, unless something has been sent since the last call, or could not leave anyway.
    pub fn beat(&mut self, is_write_blocked: bool) {
        if !std::mem::take(&mut self.has_sent_since_heartbeat) && !is_write_blocked {
            self.seal();
        }
    }

    fn seal(&mut self) {
        self.sequencer.transmit(|frame| self.frames.extend(self.is_connected.then_some(frame)));
        (self.has_sent_since_heartbeat, self.has_held_command) = (true, false);
    }

    pub fn poll_transmit(&mut self) -> Option<Bytes> {
        self.frames.pop_front()
    }

    /// Takes a batch of `bytes` from the worker, and returns the notices that are new.
    pub fn receive(&mut self, batch: Batch<Notice>, bytes: usize) -> io::Result<Vec<Notice>> {
        let resend = |frame| self.frames.extend(self.is_connected.then_some(frame));
        let notices = self.sequencer.take(batch, bytes, resend)?;
        if self.sequencer.owes_acknowledgement() {
            self.start_ticking();
        }
        Ok(notices)
    }

    /// Goes on over a connection that has begun already.
    pub fn adopt_connection(&mut self, is_network: bool) {
        self.is_connected = true;
        self.least_gap = if is_network { NETWORK_GAP } else { SHARED_MEMORY_GAP };
        self.frames.clear();
    }

    /// Over a network, a connection begins with a receipt. Shared memory loses nothing, and needs none.
    pub fn connect(&mut self, is_network: bool) {
        self.adopt_connection(is_network);
        if is_network {
            self.sequencer.connect(|frame| self.frames.push_back(frame));
        }
    }

    pub fn disconnect(&mut self) {
        self.is_connected = false;
        self.frames.clear();
    }

    pub fn start_ticking(&mut self) {
        if self.ticker == Ticker::Stopped {
            (self.ticker, self.has_timer_changed) = (Ticker::Starting, true);
        }
    }

    pub fn note_timer_change(&mut self) {
        self.has_timer_changed = true;
    }

    /// The commands that the worker has not acknowledged.
    pub fn unacknowledged(&mut self) -> Result<Vec<Command>, BatchError> {
        self.send_open_batch();
        let batches = self.sequencer.kept().map(|kept| Batch::decode(frame::message(&kept)));
        Ok(batches.collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(|batch| batch.items).collect())
    }

    /// Whether the worker has said that it has every command.
    pub fn is_acknowledged(&self) -> bool {
        self.sequencer.open_bytes() + self.sequencer.kept_bytes() == 0
    }

    pub fn note_acknowledged(&mut self, batch: u64) -> Result<(), SequenceError> {
        self.sequencer.receive(0, batch, 0).map(drop)
    }

    pub fn take_timer_change(&mut self) -> bool {
        if self.sequencer.open_bytes() > 0 && !self.is_flush_due {
            self.start_ticking();
        }
        std::mem::take(&mut self.has_timer_changed)
    }

    pub fn timeout(&self) -> Duration {
        match (self.ticker, self.last_rescue) {
            (Ticker::Stopped, _) => HEARTBEAT / 2,
            (_, Some(_)) => SHORT_TICK,
            (_, None) => TICK,
        }
    }

    /// Sends the open batch if a tick has passed. Ticking goes on while bytes wait for room in the socket.
    pub fn tick(&mut self, now: Instant, is_write_blocked: bool) {
        self.ticker = match self.ticker {
            Ticker::Starting => Ticker::Running { last_tick: now, last_busy: now },
            Ticker::Running { last_tick, last_busy } if now - last_tick >= self.timeout() => {
                self.note_rescue(now);
                if self.send_what_is_due() || is_write_blocked {
                    Ticker::Running { last_tick: now, last_busy: now }
                } else if now - last_busy < LINGER {
                    Ticker::Running { last_tick: now, last_busy }
                } else {
                    Ticker::Stopped
                }
            }
            unchanged => unchanged,
        };
    }

    /// Keeps the ticks short for as long as they keep finding commands that the program has left behind.
    fn note_rescue(&mut self, now: Instant) {
        let has_paused = self.burst.is_some_and(|burst| now - burst.latest >= SHORT_TICK / 2);
        if self.has_held_command && has_paused {
            self.last_rescue = Some(now);
        }
        self.last_rescue.take_if(|rescue| now - *rescue >= LINGER);
    }
}
