//! Polling for a moment instead of sleeping, since a wake-up can cost more than a round trip.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A turn that takes this long went to a thread with real work, and a sleeper would have woken sooner.
const CROWDED: Duration = Duration::from_millis(1);
const PAUSE: Duration = Duration::from_millis(50);

/// Offers the core to any thread that has work, such as a CPU device's. Returns whether to poll again
/// rather than sleep, which is not so while the machine's cores are busy.
pub fn take_turn() -> bool {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    static PAUSED_UNTIL: AtomicU64 = AtomicU64::new(0);
    let before = START.elapsed();
    if before < Duration::from_micros(PAUSED_UNTIL.load(Relaxed)) {
        return false;
    }
    std::thread::yield_now();
    let after = START.elapsed();
    if after - before > CROWDED {
        PAUSED_UNTIL.store((after + PAUSE).as_micros() as u64, Relaxed);
    }
    true
}
