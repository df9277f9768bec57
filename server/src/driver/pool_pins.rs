//! The pins of the staging pools. They belong to the process and not to a context, because on NVIDIA's driver one
//! context's pin serves all the others, and dropping it unlocks the pages for all.

use std::sync::Arc;

use parking_lot::Mutex;

use super::pin::Pin;
use super::queue::Queue;
use super::staging::Pool;

static PINS: Mutex<Pins> = Mutex::new(Pins { all: Vec::new(), transfers: 0, has_released_context: false });

struct Pins {
    all: Vec<PoolPin>,
    /// How many `PinUse`s there are.
    transfers: usize,
    /// Whether one of the pins is all that keeps its context alive.
    has_released_context: bool,
}

struct PoolPin {
    context: u64,
    pool_address: usize,
    /// Memory that cannot be pinned is only slower, and pinning it is not tried again.
    _pin: Option<Pin>,
}

/// Keeps the pools pinned while a transfer may be using one.
pub(super) struct PinUse(());

impl PinUse {
    /// Pins the pool for the queue's context, unless that has been done or the device is the CPU.
    pub fn new(queue: &Queue, pool: &Arc<Pool>) -> Option<Self> {
        let mut pins = (!queue.device.is_cpu()).then(|| PINS.lock())?;
        let (context, pool_address) = (queue.context.key, pool.addresses().start);
        if !pins.all.iter().any(|pin| (pin.context, pin.pool_address) == (context, pool_address)) {
            std::mem::forget(pool.clone());
            // SAFETY: the reference that has just been leaked keeps the pool mapped for ever.
            let _pin = unsafe { Pin::new(&queue.context, pool.addresses()) }.ok();
            pins.all.push(PoolPin { context, pool_address, _pin });
        }
        pins.transfers += 1;
        Some(Self(()))
    }
}

impl Drop for PinUse {
    fn drop(&mut self) {
        PINS.lock().transfers -= 1;
    }
}

/// Pins a pool ahead of its first transfer. NVIDIA's driver makes that wait for all running kernels.
pub fn pin_pool(queue: &Queue, pool: &Arc<Pool>) {
    PinUse::new(queue, pool);
}

/// Notes that the context with this key has been dropped.
pub fn note_context_released(key: u64) {
    let mut pins = PINS.lock();
    pins.has_released_context |= pins.all.iter().any(|pin| pin.context == key);
}

/// Lets the driver free the contexts that only their pins keep alive, unless a transfer is using a pool. All pins
/// are dropped, and each remaining context pins again at its next transfer.
pub fn unpin_released_contexts() {
    let mut pins = PINS.lock();
    if pins.transfers == 0 && std::mem::take(&mut pins.has_released_context) {
        pins.all.clear();
    }
}
