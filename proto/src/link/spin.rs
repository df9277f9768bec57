//! Polling for a moment instead of sleeping, since a wake-up can cost more than a round trip.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// If a yield takes this long, another thread had real work for the core, and sleeping would have been quicker.
const CROWDED: Duration = Duration::from_millis(1);
/// How long all polling stops after such a yield.
const PAUSE: Duration = Duration::from_millis(50);

const SHORTEST_NAP: Duration = Duration::from_micros(100);
/// Naps go on for this long, which covers the rests of a program that draws frames or serves a stream of requests.
const WARM: Duration = Duration::from_millis(100);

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

/// How long a thread that has had no news for `idle` sleeps before it looks again. This adds at most a 512th to a long
/// wait.
pub fn nap(idle: Duration) -> Duration {
    (idle / 512).max(SHORTEST_NAP)
}

/// Whether a thread that has had no news for `idle` should still take naps, although something would wake it. A core
/// that sleeps for longer than they last enters a deep state, or in a virtual machine loses its place on the host, and
/// is then slow to wake.
pub fn is_warm(idle: Duration) -> bool {
    idle < WARM
}

#[doc(hidden)]
pub use yield_core as take_turn;
