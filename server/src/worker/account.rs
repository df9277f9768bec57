//! The device memory that a session holds, and its lease on its identity's quota.
//!
//! The lease runs a little ahead of what is held. That headroom is the client's allowance: what it may
//! allocate without waiting for an answer.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use opencl_sys::CL_MEM_OBJECT_ALLOCATION_FAILURE;
use parking_lot::Mutex;
use telecl_proto::{ClResult, ensure};

use crate::control::{Control, Report, Terms};
use crate::driver::Charge;

/// Small enough that an identity's idle sessions take little from its busy ones.
pub fn headroom(quota: u64) -> u64 {
    (quota / 64).min(16 << 20)
}

/// What the front hears of a session.
#[derive(Default)]
pub struct Holdings {
    pub bytes: Arc<AtomicU64>,
    pub devices: Mutex<Vec<String>>,
}

/// Asks for a lease, given the bytes needed and wanted, and returns the lease as it then is.
pub type Lessor = Box<dyn FnMut(u64, u64) -> u64 + Send>;

pub fn front_as_lessor(control: Arc<Control>, answers: mpsc::Receiver<u64>) -> Lessor {
    Box::new(move |needed, wanted| {
        control
            .send(&Report::Lease { needed, wanted }, None)
            .ok()
            .and_then(|()| answers.recv().ok())
            .unwrap_or(0)
    })
}

pub struct Account {
    pub holdings: Arc<Holdings>,
    pub quota: Option<u64>,
    lessor: Lessor,
    lease: u64,
    /// The bytes of all allocations that the client has posted, and how far it has been told that this may go.
    posted: u64,
    allowance: u64,
    /// What was held when the lease was last looked at.
    reviewed: u64,
}

impl Account {
    pub fn new(terms: &Terms, holdings: Arc<Holdings>, lessor: Lessor) -> Self {
        Self {
            holdings,
            quota: terms.memory,
            lessor,
            lease: terms.lease,
            posted: 0,
            allowance: terms.lease,
            reviewed: 0,
        }
    }

    pub fn charge(&mut self, bytes: u64) -> ClResult<Charge> {
        let needed = self.holdings.bytes.load(SeqCst).saturating_add(bytes);
        if let Some(quota) = self.quota.filter(|_| needed > self.lease) {
            self.lease = (self.lessor)(needed, needed.saturating_add(headroom(quota)));
            ensure(needed <= self.lease, CL_MEM_OBJECT_ALLOCATION_FAILURE)?;
        }
        Ok(Charge::new(self.holdings.bytes.clone(), bytes))
    }

    /// Notes an allocation that the client counts against its allowance.
    pub fn note_posted(&mut self, bytes: u64) {
        self.posted = self.posted.saturating_add(bytes);
    }

    /// Keeps the lease one headroom ahead of what is held. Returns the allowance, if the client should hear of it.
    pub fn review(&mut self) -> Option<u64> {
        let (headroom, held) = (headroom(self.quota?), self.holdings.bytes.load(SeqCst));
        let spare = self.lease.saturating_sub(held);
        if std::mem::replace(&mut self.reviewed, held) != held
            && (spare < headroom / 2 || spare > 2 * headroom)
        {
            self.lease = (self.lessor)(0, held.saturating_add(headroom));
        }
        let allowance = self.posted.saturating_add(self.lease.saturating_sub(held).min(headroom));
        let is_news = allowance < self.allowance || allowance - self.allowance > headroom / 2;
        is_news.then(|| {
            self.allowance = allowance;
            allowance
        })
    }
}
