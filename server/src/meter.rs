//! What a session has used of one device. The worker's executor counts it, and its supervisor reports it
//! to the front.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::control::Usage;

#[derive(Default)]
pub struct Meter {
    /// The device's index among all of the server's devices. Its sub-devices share its meter.
    pub device: usize,
    memory: AtomicU64,
    bytes_in: AtomicU64,
    bytes_out: AtomicU64,
    errors: AtomicU64,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    /// How many queues are running, and when the device last went from idle to busy.
    running: Option<(usize, Instant)>,
    /// The busy time before that.
    earlier: Duration,
}

/// Bytes that count as used until this is dropped.
pub struct Charge(Arc<Meter>, u64);

/// The device counts as busy while any of these lives.
pub struct Busy(Arc<Meter>);

impl Meter {
    pub fn new(device: usize) -> Arc<Self> {
        Arc::new(Self { device, ..Self::default() })
    }

    pub fn memory(&self) -> u64 {
        self.memory.load(SeqCst)
    }

    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.memory.fetch_add(bytes, SeqCst);
        Charge(self.clone(), bytes)
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        self.clock.lock().running.get_or_insert_with(|| (0, Instant::now())).0 += 1;
        Busy(self.clone())
    }

    pub fn count_in(&self, bytes: usize) {
        self.bytes_in.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_out(&self, bytes: usize) {
        self.bytes_out.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_error(&self) {
        self.errors.fetch_add(1, Relaxed);
    }

    pub fn read(&self) -> Usage {
        let clock = self.clock.lock();
        Usage {
            device: self.device,
            memory_bytes: self.memory(),
            busy: clock.earlier + clock.running.map_or(Duration::ZERO, |(_, since)| since.elapsed()),
            bytes_in: self.bytes_in.load(Relaxed),
            bytes_out: self.bytes_out.load(Relaxed),
            errors: self.errors.load(Relaxed),
        }
    }
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.1
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.memory.fetch_sub(self.1, SeqCst);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut clock = self.0.clock.lock();
        match clock.running.take() {
            Some((1, since)) => clock.earlier += since.elapsed(),
            others => clock.running = others.map(|(count, since)| (count - 1, since)),
        }
    }
}
