//! What the library keeps for an unfinished command, and does when that finishes.

use std::any::Any;
use std::sync::Arc;

use opencl_sys::CL_COMPLETE;

use super::callbacks::{self, Callback};
use super::machine::Tracked;
use crate::trace;

/// Where the program reads a command's status.
pub trait Status: Send + Sync {
    /// Moves the status on. It never moves back, and never changes once the command has finished.
    fn advance(&self, status: i32, times: Vec<u64>);

    /// Whether it is sure to wait for a user event that has not been set, or is such an event.
    fn is_blocked(&self) -> bool {
        false
    }

    /// Whether a callback of the program's waits for it.
    fn is_watched(&self) -> bool {
        false
    }

    /// Drops those callbacks without calling them.
    fn forget_watchers(&self) {}
}

/// What must happen when a command finishes.
#[derive(Default)]
pub struct OnFinish {
    /// Objects that must outlive the command.
    pub kept: Vec<Box<dyn Any + Send>>,
    /// The library's own work, done just before the program can see that the command has completed.
    pub on_success: Option<Callback>,
    /// The same for a command that has failed, with its status.
    pub on_failure: Option<Box<dyn FnOnce(i32) + Send>>,
    pub traced: Option<trace::Command>,
    /// For a proxy: what the courier does if the worker gives up on setting it.
    pub retry: Option<Callback>,
}

pub struct Pending {
    pub(super) status: Arc<dyn Status>,
    pub(super) on_finish: OnFinish,
}

/// Lets go of the program's memory first: it may be freed as soon as the status is seen.
pub fn finish(command: Tracked<Pending>, status: i32, times: Vec<u64>) {
    if let Some(transfer) = command.transfer {
        transfer.revoke();
    }
    let OnFinish { kept, on_success, on_failure, traced, .. } = command.data.on_finish;
    let destructors = callbacks::drop_holding_destructors(kept);
    if let Some(traced) = traced {
        traced.end(&times);
    }
    if let Some(work) = on_success.filter(|_| status == CL_COMPLETE) {
        work();
    }
    if let Some(work) = on_failure.filter(|_| status < CL_COMPLETE) {
        work(status);
    }
    command.data.status.advance(status.min(CL_COMPLETE), times);
    // A destructor's callback tells the program that the object's commands have finished.
    destructors.into_iter().for_each(callbacks::later);
}
