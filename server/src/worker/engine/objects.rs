//! What the engine needs of a session's objects. `handlers/dispatch.rs` implements it with the real driver's.

use std::any::Any;
use std::rc::Rc;

use bytes::Bytes;
use opencl_sys::CL_INVALID_COMMAND_BUFFER_KHR;
use telecl_proto::ClResult;
use telecl_proto::extent::Layout;
use telecl_proto::v1::{Command, Compressed, Enqueue, Id, Launch, Migrate, Patch, Place, command, reply};

use crate::worker::schedule::{CommandQueue, DriverQueue, Mirror, Schedule, Work, Written};

/// What a command gives back, if anything.
pub type Outcome = ClResult<Option<reply::Value>>;

pub enum Handled {
    Now(Outcome),
    /// The command goes on in the background, and its reply is given to the engine's `notify`.
    Later,
}

pub trait Objects {
    type Queue: DriverQueue;

    fn queue(&self, id: Option<Id>) -> ClResult<Rc<CommandQueue<Self::Queue>>>;
    /// Checks that a region lies inside its memory object. The origin counts bytes, or for an image pixels.
    fn locate(&self, place: Place, layout: Layout) -> ClResult<<Self::Queue as DriverQueue>::Location>;
    fn pixel_bytes(&self, image: Id) -> ClResult<usize>;
    /// The record of what the client's copy of these bytes of coarse-grained SVM holds.
    fn mirror(&self, address: u64, len: usize) -> ClResult<Mirror>;
    fn launch(&self, launch: Launch) -> ClResult<Work<Self::Queue>>;
    /// Gives the driver a packed launch at once, without an event. Returns `false` for a launch that needs more than
    /// that, or that is not valid. Such a launch has had no effect, and goes through [`Self::launch`] instead.
    fn launch_directly(&self, _queue: &Self::Queue, _packed: &Bytes) -> bool {
        false
    }
    fn migrate(&self, migrate: Migrate) -> ClResult<Work<Self::Queue>>;
    /// The steps of a recording.
    fn recording(&self, _id: Id) -> ClResult<Rc<[Enqueue]>> {
        Err(CL_INVALID_COMMAND_BUFFER_KHR)
    }

    /// Runs a command that creates or queries an object. `call` is 0 if the client wants no reply. An error means
    /// that the client has broken the protocol, and ends the session.
    fn handle(
        &mut self,
        call: u64,
        body: command::Body,
        schedule: &mut Schedule<Self::Queue>,
    ) -> anyhow::Result<Handled>;
    /// Puts a command together from what its `Recall` has found and the chunks that it brings. An error ends the
    /// session.
    fn assemble(&mut self, _command: &Compressed) -> anyhow::Result<command::Body> {
        anyhow::bail!("this worker caches no commands")
    }
    /// Keeps the error of a failed creation under its id, so that each use reports it. Fails if the id is not free.
    fn keep_failure(&mut self, id: Option<Id>, code: i32) -> ClResult;
    fn release(&mut self, id: Id);

    /// Is shown each command before it runs, so that the next snapshot can leave out what none has written.
    fn note_writes(&self, _command: &Command) {}
    /// Keeps the objects of a command that may be held, so that a snapshot has them even after their release. A
    /// session that cannot move keeps nothing.
    fn keep(&mut self, _command: &Enqueue) -> Option<Rc<dyn Any>> {
        None
    }

    /// Counts a refused command for the server's metrics.
    fn count_error(&self);
    /// How much the client may allocate without waiting, if that has changed enough to tell it.
    fn new_allowance(&mut self) -> Option<u64>;

    /// Starts a search of twinned memory for what commands have changed.
    fn start_search(&mut self, written: Written);
    /// Searches on for a short while, and passes on each patch that it finds. Returns `false` if other commands
    /// should be served before it goes on.
    fn continue_search(&mut self, found: impl FnMut(Patch)) -> bool;
    fn is_searching(&self) -> bool;
    /// Whether the search can go on only once the device has.
    fn is_search_waiting(&self) -> bool {
        false
    }
    /// Whether patches come faster than the device stores them.
    fn is_backed_up(&self) -> bool {
        false
    }
}
