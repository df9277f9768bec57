//! Polling for a moment instead of sleeping, since a wake-up can cost more than a round trip.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// If a yield takes this long, another thread had real work for the core, and sleeping would have been quicker.
const CROWDED: Duration = Duration::from_millis(1);
/// How long all polling stops after such a yield.
const PAUSE: Duration = Duration::from_millis(50);

/// Offers the core to any thread that has work, such as a CPU device's. Returns whether the caller should
/// poll again. While the machine's cores are busy it returns `false`, and the caller should sleep instead.
pub fn yield_core() -> bool {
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

#[doc(hidden)]
pub use yield_core as take_turn;
