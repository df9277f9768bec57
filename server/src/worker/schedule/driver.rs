//! What the schedule needs of an OpenCL driver. `objects/queue.rs` implements it with the real one.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Piece};

use crate::driver::{EventArgs, HostMemory};
use crate::meter::Meter;

/// One of a driver's command queues. No method waits for the device.
///
/// A method that enqueues a command returns an event exactly when its [`EventArgs`] ask for one.
pub trait DriverQueue: Sized + 'static {
    type Event: DriverEvent;
    type Location: DriverLocation;
    type Launch: DriverLaunch;
    /// The memory objects and flags of a `clEnqueueMigrateMemObjects`.
    type Migration;
    type Transfer: DriverTransfer<Self::Event>;

    /// A number that the queues of one context share, and that no other context ever has.
    fn context(&self) -> u64;
    /// Whether the device is anything but the CPU.
    fn is_gpu(&self) -> bool;
    fn meter(&self) -> &Arc<Meter>;

    /// The host's monotonic clock, from any fixed start.
    fn host_time(&self) -> Duration;
    /// The device's profiling clock, if the driver lets it be read.
    fn device_time(&self) -> Option<u64>;
    /// What is added, with wrapping, to each profiling time that is reported.
    fn clock_shift(&self) -> u64 {
        0
    }
    /// Whether kernels have a time limit, so that the schedule must call [`Self::time`].
    fn has_time_limit(&self) -> bool;
    /// Tells the timer of the next event that this queue has to get past.
    fn time(&self, event: &Self::Event, role: Timed) -> ClResult;

    fn flush(&self) -> ClResult;
    fn marker(&self, args: EventArgs<Self::Event>) -> ClResult<Option<Self::Event>>;
    /// A driver whose events can be held up by other queues' kernels enqueues a command here whose event cannot.
    /// That command is a barrier for all earlier ones.
    fn fence(&self) -> Option<Self::Event>;
    fn launch(&self, launch: &Self::Launch, args: EventArgs<Self::Event>) -> ClResult<Option<Self::Event>>;
    /// Enqueues a replay's launch as several commands, if it would otherwise lose output. Returns their events.
    fn launch_in_slices(
        &self,
        _: &Self::Launch,
        _: EventArgs<Self::Event>,
    ) -> ClResult<Vec<Rc<Self::Event>>> {
        Ok(Vec::new())
    }
    /// Makes the specification's checks of a launch that cannot be given to the driver yet.
    fn check(&self, launch: &Self::Launch) -> ClResult;
    fn migrate(&self, what: &Self::Migration, args: EventArgs<Self::Event>) -> ClResult<Option<Self::Event>>;
    fn copy(
        &self,
        from: &Self::Location,
        to: &Self::Location,
        args: EventArgs<Self::Event>,
    ) -> ClResult<Option<Self::Event>>;
    fn fill(
        &self,
        to: &Self::Location,
        pattern: &[u8],
        args: EventArgs<Self::Event>,
    ) -> ClResult<Filling<Self>>;
    fn read(
        &self,
        from: &Self::Location,
        to: HostMemory,
        args: EventArgs<Self::Event>,
    ) -> ClResult<Self::Transfer>;
    /// With `runs`, it writes only those ranges of a linear location, whose bytes are packed in `from`.
    fn write(
        &self,
        to: &Self::Location,
        runs: Option<&[Range<usize>]>,
        from: HostMemory,
        args: EventArgs<Self::Event>,
    ) -> ClResult<Self::Transfer>;
}

pub trait DriverEvent {
    /// The command's `CL_EVENT_COMMAND_EXECUTION_STATUS`.
    fn status(&self) -> i32;
    /// The profiling times in the order of the `CL_PROFILING_COMMAND_*` names, as far as the driver has them.
    fn times(&self) -> Vec<u64>;
    /// Has the driver call `callback`, on any thread. Some drivers never do so for a command that fails.
    fn when_finished(&self, callback: impl FnOnce() + Send + 'static) -> ClResult;
}

/// A region of the device's memory, which has been checked to lie inside its object.
pub trait DriverLocation: Sized {
    fn extent(&self) -> Extent;
    /// The part of the region that a piece of its extent covers.
    fn part(&self, piece: Piece) -> ClResult<Self>;
    /// Fails unless the region is a plain range of bytes, as a sparse transfer needs.
    fn check_linear(&self) -> ClResult;
    /// Whether it is memory that the driver does not keep alive for its commands.
    fn uses_svm(&self) -> bool;
}

/// A kernel with its arguments and its work sizes.
pub trait DriverLaunch {
    /// The size of the arguments that are passed by value.
    fn value_bytes(&self) -> usize;
    /// Whether it names memory that the driver does not keep alive for its commands.
    fn uses_svm(&self) -> bool;
    /// The kinds of slab that the kernel may reach through stored pointers, one bit each.
    fn indirect_kinds(&self) -> u32;
}

/// A read or a write that has been enqueued. It owns the host's memory until the command has finished.
pub trait DriverTransfer<E> {
    fn event(&self) -> &Rc<E>;
    /// Takes the memory back, if the command has finished.
    fn reclaim(&mut self) -> Option<HostMemory>;
}

/// The driver's commands that make up one fill.
pub struct Filling<Q: DriverQueue> {
    pub writes: Vec<Q::Transfer>,
    pub events: Vec<Q::Event>,
}

/// What an event means to the time limit.
#[derive(Clone, Copy, PartialEq)]
pub enum Timed {
    /// The time until it finishes is a kernel's.
    Kernel,
    /// The queue waits for it, and that time counts against no kernel of this queue.
    Dependency,
}
