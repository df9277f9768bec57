//! A driver for the schedule's unit tests. It records what it is given, and the test says when each command finishes.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use opencl_sys::*;
use telecl_proto::extent::{Extent, Piece};
use telecl_proto::{ClResult, ensure};

use super::*;

/// The driver refuses a launch with this name.
pub const INVALID: &str = "invalid";
/// One with this name passes the checks, and only the driver refuses it.
pub const TOO_LARGE: &str = "too large";

pub struct Command {
    pub name: &'static str,
    pub wait_list: Vec<&'static str>,
    pub has_event: bool,
    pub status: Cell<i32>,
    pub callback: RefCell<Option<Box<dyn FnOnce()>>>,
}

/// What the queues of one test share.
#[derive(Default)]
pub struct Mock {
    pub commands: RefCell<Vec<Rc<Command>>>,
    /// The host's clock, in nanoseconds.
    pub now: Cell<u64>,
    pub has_late_events: Cell<bool>,
    meter: Arc<Meter>,
}

pub struct Queue {
    pub mock: Rc<Mock>,
    pub context: u64,
}

pub struct Event(Rc<Command>);

pub struct Transfer(Rc<Event>, Option<HostMemory>);

impl Queue {
    fn add(&self, name: &'static str, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let wait_list = args.wait_list.iter().map(|event| event.0.name).collect();
        let (status, callback) = (CL_QUEUED.into(), None.into());
        let command = Rc::new(Command { name, wait_list, has_event: args.with_event, status, callback });
        self.mock.commands.borrow_mut().push(command.clone());
        Ok(args.with_event.then_some(Event(command)))
    }

    fn transfer(&self, name: &'static str, memory: HostMemory, args: EventArgs<Event>) -> ClResult<Transfer> {
        Ok(Transfer(self.add(name, args)?.ok_or(CL_INVALID_EVENT)?.into(), Some(memory)))
    }
}

impl DriverQueue for Queue {
    type Event = Event;
    type Location = Extent;
    type Launch = &'static str;
    type Migration = ();
    type Transfer = Transfer;

    fn context(&self) -> u64 {
        self.context
    }

    fn is_gpu(&self) -> bool {
        false
    }

    fn meter(&self) -> &Arc<Meter> {
        &self.mock.meter
    }

    fn host_time(&self) -> Duration {
        Duration::from_nanos(self.mock.now.get())
    }

    fn device_time(&self) -> Option<u64> {
        None
    }

    fn has_time_limit(&self) -> bool {
        false
    }

    fn time(&self, _: &Event, _: Timed) -> ClResult {
        Ok(())
    }

    fn flush(&self) -> ClResult {
        Ok(())
    }

    fn marker(&self, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.add("marker", args)
    }

    fn fence(&self) -> Option<Event> {
        let args = EventArgs { wait_list: &[], with_event: true };
        self.mock.has_late_events.get().then(|| self.add("fence", args))?.ok()?
    }

    fn launch(&self, name: &&'static str, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        ensure(*name != TOO_LARGE, CL_OUT_OF_RESOURCES)?;
        self.check(name).and_then(|()| self.add(name, args))
    }

    fn check(&self, name: &&'static str) -> ClResult {
        ensure(*name != INVALID, CL_INVALID_WORK_GROUP_SIZE)
    }

    fn migrate(&self, (): &(), args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.add("migrate", args)
    }

    fn copy(&self, _: &Extent, _: &Extent, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        self.add("copy", args)
    }

    fn fill(&self, _: &Extent, _: &[u8], args: EventArgs<Event>) -> ClResult<Filling<Self>> {
        Ok(Filling { writes: Vec::new(), events: self.add("fill", args)?.into_iter().collect() })
    }

    fn read(&self, _: &Extent, to: HostMemory, args: EventArgs<Event>) -> ClResult<Transfer> {
        self.transfer("read", to, args)
    }

    fn write(
        &self,
        _: &Extent,
        _: Option<&[Range<usize>]>,
        from: HostMemory,
        args: EventArgs<Event>,
    ) -> ClResult<Transfer> {
        self.transfer("write", from, args)
    }
}

impl DriverEvent for Event {
    fn status(&self) -> i32 {
        self.0.status.get()
    }

    fn times(&self) -> Vec<u64> {
        vec![1000, 1001, 1002, 1003]
    }

    fn when_finished(&self, callback: impl FnOnce() + Send + 'static) -> ClResult {
        self.0.callback.replace(Some(Box::new(callback)));
        Ok(())
    }
}

impl DriverLocation for Extent {
    fn extent(&self) -> Extent {
        *self
    }

    fn part(&self, piece: Piece) -> ClResult<Self> {
        Ok(piece.extent)
    }

    fn check_linear(&self) -> ClResult {
        Ok(())
    }

    fn uses_svm(&self) -> bool {
        false
    }
}

impl DriverLaunch for &str {
    fn value_bytes(&self) -> usize {
        0
    }

    fn uses_svm(&self) -> bool {
        false
    }

    fn indirect_kinds(&self) -> u32 {
        0
    }
}

impl DriverTransfer<Event> for Transfer {
    fn event(&self) -> &Rc<Event> {
        &self.0
    }

    fn reclaim(&mut self) -> Option<HostMemory> {
        self.1.take()
    }
}
