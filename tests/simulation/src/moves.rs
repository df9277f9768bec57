//! A move to another worker, which may be given up at any step.
//!
//! The client's machine and both engines are the real ones. This file stands in for the library's thread that leads a
//! move. The snapshot goes straight from one worker to the other, since the simulation's objects are only buffers.

use anyhow::{Context, Result};
use telecl::machine::{Machine, RequestId};
use telecl_proto::v1::command::Body;
use telecl_proto::v1::{CancelSnapshot, Proceed, TakeSnapshot};
use telecld::engine::Quiescing;

use crate::worker::Worker;

pub enum Move {
    Asked(RequestId),
    /// The worker has answered, but some of what it has said before may not have taken effect.
    Settling,
    Restored(Box<Worker>),
}

/// How far a move had come when it was given up.
#[derive(Clone, Copy)]
pub enum Stage {
    OnTheWire,
    Draining,
    Ending,
    Reporting,
    Settling,
    Restored,
}

impl Stage {
    pub const COUNT: usize = Self::Restored as usize + 1;
}

impl Move {
    pub fn start(machine: &mut Machine<usize>) -> Self {
        machine.pause();
        Self::Asked(machine.request_own(Body::TakeSnapshot(TakeSnapshot::default())))
    }

    pub fn can_step(&self, machine: &Machine<usize>) -> bool {
        match self {
            Self::Asked(request) => machine.has_reply(request),
            Self::Settling => machine.is_settled(),
            Self::Restored(_) => true,
        }
    }

    /// Goes on after the worker's answer, unless that is a refusal.
    pub fn take_reply(machine: &mut Machine<usize>, request: RequestId) -> Result<Option<Self>> {
        if machine.take_reply(request).context("a reply is missing")?.value.is_some() {
            Self::resume(machine);
            return Ok(None);
        }
        Ok(Some(Self::Settling))
    }

    /// Lets the program go on where it was, as when the destination has died.
    pub fn give_up(self, machine: &mut Machine<usize>, source: &Worker) -> Stage {
        let stage = match self {
            Self::Asked(request) => {
                machine.abandon_reply(request);
                match source.quiescing() {
                    None => Stage::OnTheWire,
                    Some(Quiescing::Draining) => Stage::Draining,
                    Some(Quiescing::Ending(_)) => Stage::Ending,
                    Some(Quiescing::Reporting) => Stage::Reporting,
                }
            }
            Self::Settling => Stage::Settling,
            Self::Restored(_) => Stage::Restored,
        };
        machine.post_own(Body::CancelSnapshot(CancelSnapshot {}));
        Self::resume(machine);
        stage
    }

    pub fn resume(machine: &mut Machine<usize>) {
        machine.post_own(Body::Proceed(Proceed {}));
        machine.resume();
    }
}
