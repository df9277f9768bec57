//! The devices and memory that a session holds, and its credit on its identity's quota.
//!
//! The credit runs a little ahead of what is held. That headroom is the client's allowance: what it may
//! allocate without waiting for an answer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytesize::ByteSize;
use opencl_sys::{CL_DEVICE_NOT_AVAILABLE, CL_MEM_OBJECT_ALLOCATION_FAILURE};
use parking_lot::Mutex;
use telecl_proto::{ClResult, ensure};

use crate::control::{Bounds, Report, Request, Status, Terms, headroom};
use crate::driver::{Context, Device};
use crate::meter::{Charge, Meter};
use crate::sys::control_socket::Control;
use crate::worker::refusals::{self, Cause};

/// What the front is told of the session.
#[derive(Default)]
pub struct Holdings {
    /// The meters of the devices that the session has made contexts on, the latest first.
    meters: Mutex<Vec<Arc<Meter>>>,
    checkpoints: AtomicU64,
    /// Whether commands have come since the last `take_activity`, and whether the session has nothing to do.
    has_had_commands: AtomicBool,
    is_at_rest: AtomicBool,
}

impl Holdings {
    fn bytes(&self) -> u64 {
        self.meters.lock().iter().map(|meter| meter.memory()).sum()
    }

    /// See `Usage::busy`.
    pub fn busy(&self, device: usize) -> Duration {
        let meters = self.meters.lock();
        meters.iter().find(|meter| meter.device == device).map_or(Duration::ZERO, |meter| meter.read().busy)
    }

    pub fn note_activity(&self, has_commands: bool, is_working: bool) {
        if has_commands {
            self.has_had_commands.store(true, Relaxed);
        }
        self.is_at_rest.store(!is_working, Relaxed);
    }

    /// Whether the session has been in use since this was last asked.
    pub fn take_activity(&self) -> bool {
        self.has_had_commands.swap(false, Relaxed) || !self.is_at_rest.load(Relaxed)
    }

    pub fn status(&self, is_connected: bool) -> Status {
        Status {
            devices: self.meters.lock().iter().map(|meter| meter.read()).collect(),
            is_connected,
            checkpoints: self.checkpoints.load(Relaxed),
            ..Status::default()
        }
    }
}

/// Puts a request to the front, and returns its answer.
pub type Asker = Box<dyn FnMut(Request) -> u64 + Send>;

pub fn ask_front(control: Arc<Control>, answers: mpsc::Receiver<u64>) -> Asker {
    Box::new(move |request| {
        control.send(&Report::Request(request)).ok().and_then(|()| answers.recv().ok()).unwrap_or(0)
    })
}

pub struct Account {
    holdings: Arc<Holdings>,
    pub quota: Option<u64>,
    /// Whether the user is told why a charge fails. That is not so for one that will be tried again.
    pub explains_refusals: bool,
    ask: Asker,
    credit: u64,
    /// The bytes of all allocations that the client has made without waiting, and the most that it has been allowed.
    posted: u64,
    allowance: u64,
    /// What was held when the credit was last looked at.
    reviewed: u64,
}

impl Account {
    pub fn new(terms: &Terms, holdings: Arc<Holdings>, ask: Asker) -> Self {
        let (quota, credit) = (terms.bounds.memory, terms.credit);
        Self {
            holdings,
            quota,
            explains_refusals: true,
            ask,
            credit,
            posted: 0,
            allowance: quota.map_or(u64::MAX, |_| credit),
            reviewed: 0,
        }
    }

    /// What the session holds stays, even if it is more than the new quota.
    pub fn set_bounds(&mut self, bounds: Bounds) {
        if std::mem::replace(&mut self.quota, bounds.memory) != bounds.memory && self.quota.is_some() {
            let held = self.holdings.bytes();
            self.credit = (self.ask)(Request::Credit { needed: 0, wanted: held });
            self.reviewed = u64::MAX;
        }
    }

    /// Gets the front's permission to use these devices.
    pub fn claim(&mut self, devices: &[Arc<Device>]) -> ClResult {
        let numbers = || devices.iter().map(|device| device.meter.device);
        let mut meters = self.holdings.meters.lock().clone();
        if !numbers().all(|number| meters.iter().any(|meter| meter.device == number)) {
            let wanted = numbers().collect::<std::collections::BTreeSet<_>>();
            ensure((self.ask)(Request::Devices(wanted)) != 0, CL_DEVICE_NOT_AVAILABLE)?;
        }
        for device in devices.iter().rev() {
            meters.retain(|meter| meter.device != device.meter.device);
            meters.insert(0, device.meter.clone());
        }
        *self.holdings.meters.lock() = meters;
        Ok(())
    }

    /// Counts a command that was refused, on the device of the latest context.
    pub fn count_error(&self) {
        self.holdings.meters.lock().first().inspect(|meter| meter.count_error());
    }

    pub fn count_checkpoint(&self) {
        self.holdings.checkpoints.fetch_add(1, Relaxed);
    }

    /// A context's memory counts on its first device.
    pub fn charge(&mut self, context: &Context, bytes: u64) -> ClResult<Charge> {
        if let Some(quota) = self.quota
            && let needed = self.holdings.bytes().saturating_add(bytes)
            && needed > self.credit
        {
            self.credit =
                (self.ask)(Request::Credit { needed, wanted: needed.saturating_add(headroom(quota)) });
            if needed > self.credit {
                ensure(self.explains_refusals, CL_MEM_OBJECT_ALLOCATION_FAILURE)?;
                let [bytes, quota, held] = [bytes, quota, self.holdings.bytes()].map(ByteSize);
                let others = if needed <= quota.as_u64() {
                    ", and the identity's other sessions have the rest"
                } else {
                    ""
                };
                refusals::tell(
                    Cause::Memory,
                    format_args!(
                        "{bytes} more would exceed the memory quota of {quota}: this session holds {held}{others}"
                    ),
                );
                return Err(CL_MEM_OBJECT_ALLOCATION_FAILURE);
            }
        }
        Ok(context.device().meter.charge(bytes))
    }

    /// Notes an allocation that the client counts against its allowance.
    pub fn note_posted(&mut self, bytes: u64) {
        self.posted = self.posted.saturating_add(bytes);
    }

    /// Keeps the credit one headroom ahead of what is held. Returns the allowance, if the client should hear of it.
    pub fn review(&mut self) -> Option<u64> {
        let Some(quota) = self.quota else {
            return (std::mem::replace(&mut self.allowance, u64::MAX) != u64::MAX).then_some(u64::MAX);
        };
        let (headroom, held) = (headroom(quota), self.holdings.bytes());
        let spare = self.credit.saturating_sub(held);
        if std::mem::replace(&mut self.reviewed, held) != held
            && (spare < headroom / 2 || spare > 2 * headroom)
        {
            self.credit = (self.ask)(Request::Credit { needed: 0, wanted: held.saturating_add(headroom) });
        }
        let allowance = self.posted.saturating_add(self.credit.saturating_sub(held).min(headroom));
        let is_worth_telling = allowance < self.allowance || allowance - self.allowance > headroom / 2;
        is_worth_telling.then(|| {
            self.allowance = allowance;
            allowance
        })
    }
}
