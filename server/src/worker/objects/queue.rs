//! The real driver, as the schedule sees it.

use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use telecl_proto::ClResult;
use telecl_proto::extent::{Extent, Piece};
use telecl_proto::v1::Id;

use crate::driver::{self, Event, EventArgs, HostMemory, Location, Memory, NdRange, Queue, Transfer};
use crate::meter::Meter;
use crate::worker::emulation::Emulation;
use crate::worker::programs::Binding;
use crate::worker::quota::Timer;
use crate::worker::schedule::{
    CommandQueue, DriverEvent, DriverLaunch, DriverLocation, DriverQueue, DriverTransfer, Filling, Schedule,
    Timed,
};

pub type HostQueue = CommandQueue<NativeQueue>;
pub type NativeSchedule = Schedule<NativeQueue>;

pub struct NativeQueue {
    pub id: Id,
    pub queue: Arc<Queue>,
    pub timer: Option<Arc<Timer>>,
    pub emulation: Rc<Emulation>,
}

impl NativeQueue {
    /// Has `enqueue` give the driver a command that uses these locations.
    fn using<T>(
        &self,
        locations: &[&Location],
        args: EventArgs<Event>,
        enqueue: impl FnOnce(EventArgs<Event>) -> ClResult<T>,
    ) -> ClResult<T> {
        self.emulation.after_patches(&self.queue, || locations.iter().any(|it| it.uses_svm()), args, enqueue)
    }
}

pub struct NativeLaunch {
    pub binding: Binding,
    pub range: NdRange,
}

impl DriverQueue for NativeQueue {
    type Event = Event;
    type Location = Location;
    type Launch = NativeLaunch;
    type Migration = (Vec<Arc<Memory>>, u64);
    type Transfer = Transfer;

    fn context(&self) -> u64 {
        self.queue.context.key
    }

    fn is_gpu(&self) -> bool {
        !self.queue.device.is_cpu()
    }

    fn meter(&self) -> &Arc<Meter> {
        &self.queue.device.meter
    }

    fn host_time(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn device_time(&self) -> Option<u64> {
        self.queue.device.timers(false).ok().map(|timers| timers.device)
    }

    fn clock_shift(&self) -> u64 {
        self.queue.device.clock_shift().device
    }

    fn has_time_limit(&self) -> bool {
        self.timer.is_some()
    }

    fn time(&self, event: &Event, role: Timed) -> ClResult {
        let Some(timer) = &self.timer else { return Ok(()) };
        event.probe().map(|probe| timer.follow(self.id, probe, role))
    }

    fn flush(&self) -> ClResult {
        self.queue.flush()
    }

    fn marker(&self, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.queue.marker(args)
    }

    fn fence(&self) -> Option<Event> {
        let args = EventArgs { wait_list: &[], with_event: true };
        self.queue.device.quirks.completes_events_late.then(|| self.queue.barrier(args))?.ok()?
    }

    fn launch(&self, launch: &NativeLaunch, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let enqueue = |args: EventArgs<Event>| launch.binding.launch(&self.queue, &launch.range, args);
        self.emulation.after_patches(&self.queue, || launch.uses_svm(), args, enqueue)
    }

    fn launch_in_slices(&self, launch: &NativeLaunch, args: EventArgs<Event>) -> ClResult<Vec<Rc<Event>>> {
        if !launch.binding.function.has_slices() {
            return Ok(Vec::new());
        }
        let enqueue = |args: EventArgs<Event>| {
            launch.binding.launch_in_slices(&self.queue, &launch.range, args.wait_list)
        };
        self.emulation.after_patches(&self.queue, || launch.uses_svm(), args, enqueue)
    }

    fn check(&self, launch: &NativeLaunch) -> ClResult {
        launch.binding.check(&self.queue.device, &launch.range)
    }

    fn migrate(&self, (objects, flags): &Self::Migration, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.queue.migrate(objects, *flags, args)
    }

    fn copy(&self, from: &Location, to: &Location, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.using(&[from, to], args, |args| driver::copy(&self.queue, from, to, args))
    }

    fn fill(&self, to: &Location, pattern: &[u8], args: EventArgs<Event>) -> ClResult<Filling<Self>> {
        self.using(&[to], args, |args| driver::fill(&self.queue, to, pattern, args))
            .map(|(writes, events)| Filling { writes, events })
    }

    fn read(&self, from: &Location, to: HostMemory, args: EventArgs<Event>) -> ClResult<Transfer> {
        self.using(&[from], args, |args| Transfer::read(&self.queue, from, to, args))
    }

    fn write(
        &self,
        to: &Location,
        runs: Option<&[Range<usize>]>,
        from: HostMemory,
        args: EventArgs<Event>,
    ) -> ClResult<Transfer> {
        self.using(&[to], args, |args| match runs {
            Some(runs) => Transfer::write_runs(&self.queue, to, runs, from, args),
            None => Transfer::write(&self.queue, to, from, args),
        })
    }
}

impl DriverLaunch for NativeLaunch {
    fn value_bytes(&self) -> usize {
        self.binding.data_bytes()
    }

    fn uses_svm(&self) -> bool {
        self.binding.uses_addresses()
    }

    fn indirect_kinds(&self) -> u32 {
        self.binding.indirect.kinds
    }
}

impl DriverEvent for Event {
    fn status(&self) -> i32 {
        Event::status(self)
    }

    fn times(&self) -> Vec<u64> {
        Event::times(self)
    }

    fn when_finished(&self, callback: impl FnOnce() + Send + 'static) -> ClResult {
        Event::when_finished(self, callback)
    }
}

impl DriverLocation for Location {
    fn extent(&self) -> Extent {
        Location::extent(self)
    }

    fn part(&self, piece: Piece) -> ClResult<Self> {
        Location::part(self, piece)
    }

    fn check_linear(&self) -> ClResult {
        Location::check_linear(self)
    }

    fn uses_svm(&self) -> bool {
        Location::uses_svm(self)
    }
}

impl DriverTransfer<Event> for Transfer {
    fn event(&self) -> &Rc<Event> {
        &self.event
    }

    fn reclaim(&mut self) -> Option<HostMemory> {
        Transfer::reclaim(self)
    }
}
