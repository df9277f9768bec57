//! The batch that is being filled, and when it leaves.
//!
//! A batch leaves at a flush, at a wait, at [`BATCH_BYTES`], or at the next tick. Batches are numbered, and kept until
//! the worker acknowledges them, so that a new connection can send what the last one lost.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use telecl_proto::batch::Batch;
use telecl_proto::limits::HEARTBEAT;
use telecl_proto::sequence::Sequencer;
use telecl_proto::v1::{Command, Notice};

/// A batch leaves at this size, so that the device can start while the program is still enqueueing.
pub(super) const BATCH_BYTES: usize = 8 << 10;

/// A program that is this far ahead of the server waits.
const UNACKNOWLEDGED_BYTES: usize = 16 << 20;

/// The longest that a command stays in an open batch.
pub(super) const TICK: Duration = Duration::from_millis(1);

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
}

impl Outbox {
    /// Adds a command to the batch, and returns its encoded size.
    pub fn push(&mut self, command: &Command) -> usize {
        let bytes = self.sequencer.push(command);
        if self.sequencer.open_bytes() >= BATCH_BYTES {
            self.seal()
        } else {
            self.start_ticking()
        }
        bytes
    }

    pub fn has_room(&self) -> bool {
        self.sequencer.kept_bytes() <= UNACKNOWLEDGED_BYTES
    }

    /// Sends the open batch, or an acknowledgement that is owed. Returns whether there was either.
    pub fn flush(&mut self) -> bool {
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
        self.has_sent_since_heartbeat = true;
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

    /// Over a network, a connection begins with a receipt. Shared memory loses nothing, and needs none.
    pub fn connect(&mut self, is_network: bool) {
        self.is_connected = true;
        self.frames.clear();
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

    pub fn take_timer_change(&mut self) -> bool {
        std::mem::take(&mut self.has_timer_changed)
    }

    pub fn timeout(&self) -> Duration {
        if self.ticker == Ticker::Stopped { HEARTBEAT / 2 } else { TICK }
    }

    /// Sends the open batch if a tick has passed. Ticking goes on while bytes wait for room in the socket.
    pub fn tick(&mut self, now: Instant, is_write_blocked: bool) {
        self.ticker = match self.ticker {
            Ticker::Starting => Ticker::Running { last_tick: now, last_busy: now },
            Ticker::Running { last_tick, last_busy } if now - last_tick >= TICK => {
                if self.flush() || is_write_blocked {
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
}
