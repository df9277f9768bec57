//! The pins of the staging pools. They belong to the process and not to a context, because on NVIDIA's driver one
//! context's pin serves all the others, and dropping it unlocks the pages for all.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::context::Context;
use super::pin::Pin;
use super::queue::Queue;
use super::release;
use super::staging::Pool;

static PINS: Mutex<Pins> = Mutex::new(Pins { all: Vec::new(), transfers: 0, has_released_context: false });

struct Pins {
    all: Vec<PoolPin>,
    /// How many `PinUse`s there are.
    transfers: usize,
    /// Whether one of the pins is all that keeps its context alive, and the context's release is due.
    has_released_context: bool,
}

struct PoolPin {
    key: u64,
    context: Weak<Context>,
    pool: Arc<Pool>,
    /// Memory that cannot be pinned is only slower, and pinning it is not tried again.
    _pin: Option<Pin>,
}

impl PoolPin {
    fn new(context: &Arc<Context>, pool: Arc<Pool>) -> Self {
        std::mem::forget(pool.clone());
        // SAFETY: the reference that has just been leaked keeps the pool mapped for ever.
        let _pin = unsafe { Pin::new(context, pool.addresses()) }.ok();
        Self { key: context.key, context: Arc::downgrade(context), pool, _pin }
    }
}

/// Keeps the pools pinned while a transfer may be using one.
pub(super) struct PinUse(());

impl PinUse {
    /// Pins the pool for the queue's context, unless that has been done or the device is the CPU.
    pub fn new(queue: &Queue, pool: &Arc<Pool>) -> Option<Self> {
        let mut pins = (!queue.device.is_cpu()).then(|| PINS.lock())?;
        if !pins.all.iter().any(|pin| pin.key == queue.context.key && Arc::ptr_eq(&pin.pool, pool)) {
            pins.all.push(PoolPin::new(&queue.context, pool.clone()));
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

/// Pins a pool ahead of its first transfer. NVIDIA's driver makes the first pin wait for all running kernels.
pub fn pin_pool(queue: &Queue, pool: &Arc<Pool>) {
    PinUse::new(queue, pool);
}

/// Notes that the context with this key has been dropped. Its pins go with the other releases that are put off.
pub fn note_context_released(key: u64) {
    if PINS.lock().all.iter().any(|pin| pin.key == key) {
        release::defer(|| {
            PINS.lock().has_released_context = true;
            unpin_released_contexts();
        });
    }
}

/// Lets the driver free the contexts that only their pins keep alive, unless a transfer is using a pool. All pins are
/// dropped. The remaining contexts pin again at once, since by their next transfer a kernel may be running.
pub fn unpin_released_contexts() {
    let mut pins = PINS.lock();
    if pins.transfers == 0 && std::mem::take(&mut pins.has_released_context) {
        let kept: Vec<_> =
            pins.all.drain(..).filter_map(|pin| Some((pin.context.upgrade()?, pin.pool))).collect();
        pins.all = kept.into_iter().map(|(context, pool)| PoolPin::new(&context, pool)).collect();
    }
}
