//! Whether the link is slow enough for compressing and hashing to pay. This does no I/O.
//!
//! Each side times the large chunks that it receives, from their first bytes to their last, and tells the other side.
//! A sender cannot tell by itself, since the buffers on the way take megabytes before they push back. The two
//! directions are judged apart, because a home link is often slow in only one.
//!
//! A receiver whose cores are busy finds whole chunks waiting, and takes the link for a fast one. So a sender that is
//! pushed back all the same overrules it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::limits::{CHUNK_BYTES, INLINE_BYTES};

/// A lane that brings fewer bytes a second than this leaves its core time to hash and compress them.
const SLOW_RATE: u64 = 250_000_000;

/// The rate is the median of this many samples, since a thread that is kept waiting can spoil one either way.
const SAMPLES: usize = 5;

/// A report can be overtaken by an older one on another lane, so it is repeated after this many samples.
const SAMPLES_PER_REPORT: usize = 16;

/// Compressed chunks may be too small to time, so one chunk goes as it is after this many bytes.
const PROBE_INTERVAL: i64 = 32 << 20;

/// A chunk of this size that arrives all at once shows that the link is fast.
const PROBE_BYTES: usize = CHUNK_BYTES / 2;

/// If no chunk of that size comes within this many bytes, a smaller one serves as the probe.
const PROBE_PATIENCE: i64 = 1 << 20;

/// A sender whose lanes each get rid of fewer bytes a second than this, over this many bytes, is being pushed back.
const BACKED_UP_RATE: f64 = 150e6;
const BACKED_UP_BYTES: usize = 4 << 20;

/// The link then counts as slow for this many bytes on the wire, whatever the receiver says.
const OVERRULED_BYTES: usize = 64 << 20;

/// A link that seems to have become fast is doubted for as many bytes as it has carried otherwise, and this many at most.
const DOUBTED_BYTES: usize = 32 << 20;

/// A shorter read may be HTTP/2's own, so it does not count as a chunk's start.
const SHORTEST_START: usize = 1 << 10;

/// How fast a lane carries this side's chunks.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum Speed {
    /// It is treated as slow, since a wrong guess costs less that way.
    #[default]
    Unknown,
    Slow,
    Fast,
}

impl Speed {
    fn of(rate: u64) -> Self {
        match rate {
            0 => Self::Unknown,
            1..SLOW_RATE => Self::Slow,
            _ => Self::Fast,
        }
    }
}

/// What one side knows of the link. Its lanes share it.
#[derive(Default)]
pub struct Throughput(Mutex<State>);

#[derive(Default)]
struct State {
    /// The user has said that the link is slow, so nothing is measured.
    is_fixed: bool,
    peer_takes_compressed: bool,
    outgoing: Speed,
    bytes_until_probe: i64,
    /// What the lanes have sent lately, and how long that has kept them from sending more.
    sent: (usize, Duration),
    bytes_overruled: usize,
    bytes_doubted: usize,
    /// The rates at which the latest chunks have arrived.
    samples: VecDeque<u64>,
    reported: Speed,
    unreported_samples: usize,
}

impl State {
    fn outgoing(&self) -> Speed {
        if self.bytes_overruled > 0 { Speed::Slow } else { self.outgoing }
    }

    fn arrival_rate(&self) -> u64 {
        let mut samples = Vec::from(self.samples.clone());
        samples.sort_unstable();
        match samples[..] {
            _ if self.is_fixed => 1,
            [] => 0,
            // Taking a slow link for a fast one fills its buffers with raw bytes, so one sample is not enough for that.
            [only] if only >= SLOW_RATE => 0,
            _ => samples[(samples.len() - 1) / 2],
        }
    }
}

impl Throughput {
    /// For a peer that is known to take compressed chunks before any lane has connected.
    pub fn measured() -> Self {
        Self(State { peer_takes_compressed: true, ..State::default() }.into())
    }

    /// The same, for a link that is to count as slow in both directions, whatever it does.
    pub fn always_slow() -> Self {
        let outgoing = Speed::Slow;
        Self(State { is_fixed: true, peer_takes_compressed: true, outgoing, ..State::default() }.into())
    }

    pub fn outgoing(&self) -> Speed {
        self.0.lock().outgoing()
    }

    /// Whether uploads should go through the worker's cache. A chunk that skips it in a slow link's good moment would
    /// have to be sent again by the next process, so this changes later than `outgoing` does.
    pub fn should_hash(&self) -> bool {
        let state = self.0.lock();
        state.outgoing() != Speed::Fast || state.bytes_doubted > 0
    }

    /// Whether to compress the next chunk, which has `len` bytes.
    pub fn should_compress(&self, len: usize) -> bool {
        let mut state = self.0.lock();
        if !state.peer_takes_compressed || state.outgoing() == Speed::Fast {
            return false;
        }
        let is_probe = match state.bytes_until_probe {
            _ if state.is_fixed => false,
            1.. => false,
            overdue => len >= if overdue < -PROBE_PATIENCE { INLINE_BYTES } else { PROBE_BYTES },
        };
        state.bytes_until_probe =
            if is_probe { PROBE_INTERVAL } else { state.bytes_until_probe - len as i64 };
        !is_probe
    }

    /// Notes how long a lane was unable to send more after a frame of `bytes`.
    pub(super) fn note_sent(&self, bytes: usize, time: Duration) {
        let mut state = self.0.lock();
        state.bytes_doubted = match state.outgoing() {
            Speed::Fast => state.bytes_doubted.saturating_sub(bytes),
            Speed::Unknown | Speed::Slow => DOUBTED_BYTES.min(state.bytes_doubted + bytes),
        };
        state.bytes_overruled = state.bytes_overruled.saturating_sub(bytes);
        state.sent = (state.sent.0 + bytes, state.sent.1 + time);
        if state.sent.0 >= BACKED_UP_BYTES {
            let (bytes, time) = std::mem::take(&mut state.sent);
            if (bytes as f64) < BACKED_UP_RATE * time.as_secs_f64() {
                state.bytes_overruled = OVERRULED_BYTES;
            }
        }
    }

    /// Takes the peer's `Chunk.arrival_rate`.
    pub(super) fn note_report(&self, rate: u64) {
        let mut state = self.0.lock();
        state.peer_takes_compressed = true;
        if !state.is_fixed {
            state.outgoing = Speed::of(rate);
            state.bytes_until_probe = if rate == 0 { 0 } else { PROBE_INTERVAL };
        }
    }

    /// What a lane's receipt says.
    pub(super) fn arrival_rate(&self) -> u64 {
        self.0.lock().arrival_rate()
    }

    /// Takes the timing of a message of `len` bytes. Returns a rate to tell the peer, if one is due.
    pub(super) fn note_arrival(&self, len: usize, arrival: Arrival) -> Option<u64> {
        let mut state = self.0.lock();
        let telling = if state.samples.len() < 2 { INLINE_BYTES } else { PROBE_BYTES };
        let bytes = match arrival.later_bytes {
            later if later >= INLINE_BYTES / 2 => later,
            _ if len >= telling => len,
            _ => return None,
        };
        let nanos = arrival.duration.as_nanos().max(1);
        if state.samples.len() == SAMPLES {
            state.samples.pop_front();
        }
        state.samples.push_back(((bytes as u128 * 1_000_000_000 / nanos) as u64).max(1));
        state.unreported_samples += 1;
        let rate = state.arrival_rate();
        let is_due =
            rate == 0 || Speed::of(rate) != state.reported || state.unreported_samples >= SAMPLES_PER_REPORT;
        is_due.then(|| (state.reported, state.unreported_samples) = (Speed::of(rate), 0)).map(|()| rate)
    }
}

/// The reads that have brought one message, apart from the first, whose bytes may have waited in the socket.
#[derive(Clone, Copy, Default)]
pub(super) struct Arrival {
    started: Option<Instant>,
    later_bytes: usize,
    duration: Duration,
}

impl Arrival {
    pub fn note_read(&mut self, bytes: usize, now: Instant) {
        match self.started {
            Some(started) => (self.later_bytes, self.duration) = (self.later_bytes + bytes, now - started),
            None => self.started = (bytes >= SHORTEST_START).then_some(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Has a whole chunk arrive in four reads at this rate, and passes on any report.
    fn carry(sender: &Throughput, receiver: &Throughput, rate: u64) {
        let (mut arrival, start, read) = (Arrival::default(), Instant::now(), CHUNK_BYTES / 4);
        for index in 0..4 {
            arrival.note_read(read, start + Duration::from_secs_f64((index * read) as f64 / rate as f64));
        }
        receiver.note_arrival(CHUNK_BYTES, arrival).inspect(|&rate| sender.note_report(rate));
    }

    fn speeds(rates: &[u64]) -> Vec<Speed> {
        let (sender, receiver) = (Throughput::measured(), Throughput::default());
        let speed_after = |&rate| {
            carry(&sender, &receiver, rate);
            sender.outgoing()
        };
        rates.iter().map(speed_after).collect()
    }

    const GIGABIT: u64 = 125_000_000;
    const LOOPBACK: u64 = 2_000_000_000;

    #[test]
    fn one_sample_shows_a_slow_link_and_two_a_fast_one() {
        assert_eq!(speeds(&[GIGABIT]), [Speed::Slow]);
        assert_eq!(speeds(&[LOOPBACK, LOOPBACK]), [Speed::Unknown, Speed::Fast]);
    }

    #[test]
    fn stray_samples_change_nothing_and_a_lasting_change_does() {
        let speeds = speeds(&[GIGABIT, GIGABIT, GIGABIT, LOOPBACK, LOOPBACK, LOOPBACK]);
        assert_eq!((speeds[4], speeds[5]), (Speed::Slow, Speed::Fast));
    }

    #[test]
    fn few_chunks_go_as_they_are_until_the_link_is_found_to_be_fast() {
        let (sender, receiver) = (Throughput::measured(), Throughput::default());
        let raw_of = |chunks| (0..chunks).filter(|_| !sender.should_compress(CHUNK_BYTES)).count();
        assert_eq!(raw_of(200), 2);
        (0..2).for_each(|_| carry(&sender, &receiver, LOOPBACK));
        assert_eq!(raw_of(200), 200);
    }

    #[test]
    fn a_sender_that_is_pushed_back_overrules_the_receiver_for_a_while() {
        let (sender, receiver) = (Throughput::measured(), Throughput::default());
        (0..2).for_each(|_| carry(&sender, &receiver, LOOPBACK));
        let speed_after = |bytes: usize, rate: u64| {
            let time = Duration::from_secs_f64(CHUNK_BYTES as f64 / rate as f64);
            (0..bytes / CHUNK_BYTES).for_each(|_| sender.note_sent(CHUNK_BYTES, time));
            sender.outgoing()
        };
        assert_eq!(speed_after(BACKED_UP_BYTES, LOOPBACK), Speed::Fast);
        assert_eq!(speed_after(BACKED_UP_BYTES, GIGABIT), Speed::Slow);
        assert_eq!([(); 2].map(|()| speed_after(OVERRULED_BYTES / 2, LOOPBACK)), [Speed::Slow, Speed::Fast]);
    }

    #[test]
    fn hashing_goes_on_for_as_long_as_the_link_has_seemed_slow_within_a_limit() {
        let most = DOUBTED_BYTES / CHUNK_BYTES;
        for (slow_chunks, hashed_after) in [(0, 0), (3, 3), (2 * most, most)] {
            let sender = Throughput::measured();
            let send = || sender.note_sent(CHUNK_BYTES, Duration::ZERO);
            sender.note_report(GIGABIT);
            (0..slow_chunks).for_each(|_| send());
            sender.note_report(LOOPBACK);
            assert_eq!((0..).take_while(|_| sender.should_hash()).map(|_| send()).count(), hashed_after);
        }
    }

    #[test]
    fn nothing_is_compressed_for_a_peer_that_has_never_reported() {
        assert!(!(0..9).any(|_| Throughput::default().should_compress(1000)));
    }
}
