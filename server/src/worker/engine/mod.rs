//! The core of the executor, which does no I/O: it takes the client's batches, turns their commands into work for the
//! schedule, and reports what has happened.

mod disowned;
mod machine;
mod notice_stream;
mod objects;
mod quiescing;
mod report;
mod resolve;

pub use machine::{Engine, Step};
pub use notice_stream::{NoticeStream, Transport, TransportState};
pub use objects::{Handled, Objects, Outcome};
pub use quiescing::{Quiesced, Quiescing};
