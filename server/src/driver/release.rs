//! Puts off giving memory, programs and contexts back to a GPU's driver. On NVIDIA's driver such a release waits for
//! all running kernels, and the calls of every other thread wait with it. So the executor runs them when the device
//! is idle, or when their memory is needed.
//!
//! Releases run in the order in which they were asked for. Until [`start_deferring`] is called they run at once,
//! since CPU drivers do not wait.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use opencl_sys::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};
use parking_lot::Mutex;

use crate::meter::Charge;

static IS_DEFERRING: AtomicBool = AtomicBool::new(false);
static DEFERRED: Mutex<Deferred> = Mutex::new(Deferred { calls: Vec::new(), bytes: 0, since: None });

struct Deferred {
    calls: Vec<Box<dyn FnOnce() + Send>>,
    bytes: u64,
    since: Option<Instant>,
}

/// The releases that have been put off.
#[derive(Clone, Copy)]
pub struct Backlog {
    pub count: usize,
    /// The memory that they will free, as the quota counts it.
    pub bytes: u64,
    since: Instant,
}

impl Backlog {
    pub fn age(self) -> Duration {
        self.since.elapsed()
    }
}

pub fn start_deferring() {
    IS_DEFERRING.store(true, SeqCst);
}

/// `None` if no release has been put off.
pub fn backlog() -> Option<Backlog> {
    let deferred = DEFERRED.lock();
    deferred.since.map(|since| Backlog { count: deferred.calls.len(), bytes: deferred.bytes, since })
}

/// Whether a call that has failed with this code may have lacked only the memory of releases that have been put off.
pub fn could_help(code: i32) -> bool {
    matches!(code, CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY)
}

/// Runs the releases that have been put off, and those that come of them. This may wait for the device.
pub fn run_all() {
    while backlog().is_some() {
        let none = Deferred { calls: Vec::new(), bytes: 0, since: None };
        let Deferred { calls, .. } = std::mem::replace(&mut *DEFERRED.lock(), none);
        calls.into_iter().for_each(|call| call());
    }
}

/// Runs `call` after all earlier releases.
pub(super) fn defer(call: impl FnOnce() + Send + 'static) {
    defer_freeing(0, call);
}

fn defer_freeing(bytes: u64, call: impl FnOnce() + Send + 'static) {
    if !IS_DEFERRING.load(SeqCst) {
        return call();
    }
    let mut deferred = DEFERRED.lock();
    deferred.calls.push(Box::new(call));
    deferred.bytes += bytes;
    deferred.since.get_or_insert_with(Instant::now);
}

/// A charge that lasts until the driver has freed the memory. It must be dropped after the object that it is for.
pub(super) struct HeldCharge(Option<Charge>);

impl From<Charge> for HeldCharge {
    fn from(charge: Charge) -> Self {
        Self(Some(charge))
    }
}

impl Drop for HeldCharge {
    fn drop(&mut self) {
        if let Some(charge) = self.0.take() {
            defer_freeing(charge.bytes(), move || drop(charge));
        }
    }
}
