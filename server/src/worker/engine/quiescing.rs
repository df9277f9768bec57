//! Bringing a session to rest for a snapshot: all that can run has run and been reported, and the rest is held.

use opencl_sys::CL_COMPLETE;
use telecl_proto::ClResult;

use super::machine::Engine;
use super::notice_stream::Transport;
use super::objects::Objects;
use crate::worker::schedule::{DriverEvent, DriverQueue, Held, Rest};

pub enum Quiescing<E> {
    /// Commands can still move on.
    Draining,
    /// These events stand for the commands that the schedule has forgotten.
    Ending(Vec<E>),
    /// The last notices are being sent.
    Reporting,
}

pub enum Quiesced {
    NotYet,
    Nearer,
    /// It cannot come to rest until the program has gone on.
    Stuck,
    /// It has what is left in the schedule, or nothing if the client has not stopped sending commands.
    Wholly(Option<Held>),
}

impl<E: DriverEvent> Quiescing<E> {
    /// Call it after each step of the engine.
    pub fn advance(
        &mut self,
        engine: &mut Engine<impl Objects<Queue: DriverQueue<Event = E>>, impl Transport>,
        rest: Rest,
        is_busy: bool,
    ) -> ClResult<Quiesced> {
        let at_rest = || engine.schedule.at_rest(rest).filter(|_| !is_busy);
        *self = match self {
            Self::Draining if at_rest().is_some() => Self::Ending(engine.schedule.mark_ends()?),
            Self::Draining if engine.schedule.is_stuck_behind_failure() => return Ok(Quiesced::Stuck),
            Self::Ending(ends) if ends.iter().all(|end| end.status() <= CL_COMPLETE) => {
                engine.schedule.report_all();
                Self::Reporting
            }
            Self::Reporting if engine.has_reported_all() => return Ok(Quiesced::Wholly(at_rest())),
            _ => return Ok(Quiesced::NotYet),
        };
        Ok(Quiesced::Nearer)
    }
}
