//! The fake device's driver, as the worker's schedule sees it.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use opencl_sys::{CL_COMPLETE, CL_INVALID_VALUE};
use telecl_proto::extent::{Extent, Layout, Piece, range_within};
use telecl_proto::raw::Sink;
use telecl_proto::{ClResult, ensure};
use telecld::schedule::{
    DriverEvent, DriverLaunch, DriverLocation, DriverQueue, DriverTransfer, EventArgs, Filling, HostMemory,
    Meter, Timed,
};

use crate::device::{self, Buffer, Command, Device, LAUNCH_BYTES, Status};

/// The ways in which the worker treats one device differently from another.
#[derive(Clone, Copy)]
pub struct Traits {
    pub is_gpu: bool,
    pub has_time_limit: bool,
}

pub struct Queue {
    device: Device,
    index: usize,
    is_in_order: bool,
    traits: Traits,
    meter: Arc<Meter>,
}

pub struct Event(Rc<Status>);

#[derive(Clone)]
pub struct Location {
    buffer: Buffer,
    offset: usize,
    layout: Layout,
}

#[derive(Clone)]
pub struct Launch {
    pub tag: u64,
    pub target: Buffer,
    pub source: Buffer,
}

pub struct Transfer {
    event: Rc<Event>,
    memory: Rc<RefCell<Option<HostMemory>>>,
}

impl Queue {
    pub fn new(device: &Device, is_in_order: bool, traits: Traits) -> Self {
        Self { device: device.clone(), index: device.add_queue(), is_in_order, traits, meter: Meter::new(0) }
    }

    fn command(&self, args: EventArgs<Event>, effect: impl FnOnce() + 'static) -> Command {
        let wait_list = args.wait_list.iter().map(|event| event.0.clone()).collect();
        Command { wait_list, follows_all: self.is_in_order, tag: None, effect: Box::new(effect) }
    }

    fn enqueue(&self, args: EventArgs<Event>, command: Command) -> Option<Event> {
        let status = self.device.enqueue(self.index, command);
        args.with_event.then_some(Event(status))
    }

    /// The effect reaches the host's memory only when the command runs, as a real driver's may.
    fn transfer(
        &self,
        memory: HostMemory,
        args: EventArgs<Event>,
        effect: impl FnOnce(&mut HostMemory) + 'static,
    ) -> Transfer {
        let memory = Rc::new(RefCell::new(Some(memory)));
        let lent = memory.clone();
        let run = move || {
            effect(lent.borrow_mut().as_mut().expect("the memory is lent until the command completes"))
        };
        let event = self.enqueue(args, self.command(args, run)).expect("a transfer is given an event");
        Transfer { event: event.into(), memory }
    }
}

impl DriverQueue for Queue {
    type Event = Event;
    type Location = Location;
    type Launch = Launch;
    type Migration = Infallible;
    type Transfer = Transfer;

    fn context(&self) -> u64 {
        0
    }

    fn is_gpu(&self) -> bool {
        self.traits.is_gpu
    }

    fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    fn host_time(&self) -> Duration {
        Duration::from_nanos(self.device.tick())
    }

    fn device_time(&self) -> Option<u64> {
        (!self.traits.is_gpu).then(|| self.device.tick())
    }

    fn has_time_limit(&self) -> bool {
        self.traits.has_time_limit
    }

    /// No fake kernel goes over the limit.
    fn time(&self, _: &Event, _: Timed) -> ClResult {
        Ok(())
    }

    fn flush(&self) -> ClResult {
        self.device.flush(self.index);
        Ok(())
    }

    fn marker(&self, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let follows_all = self.is_in_order || args.wait_list.is_empty();
        Ok(self.enqueue(args, Command { follows_all, ..self.command(args, || {}) }))
    }

    fn fence(&self) -> Option<Event> {
        self.traits.is_gpu.then(|| self.marker(EventArgs { wait_list: &[], with_event: true }))?.ok()?
    }

    fn launch(&self, launch: &Launch, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let Launch { tag, target, source } = launch.clone();
        let run = move || {
            let result = device::apply(tag, &target.borrow(), &source.borrow());
            target.borrow_mut()[..LAUNCH_BYTES].copy_from_slice(&result);
        };
        Ok(self.enqueue(args, Command { tag: Some(tag), ..self.command(args, run) }))
    }

    /// A fake launch has no work sizes that could be wrong.
    fn check(&self, _: &Launch) -> ClResult {
        Ok(())
    }

    fn migrate(&self, what: &Infallible, _: EventArgs<Event>) -> ClResult<Option<Event>> {
        match *what {}
    }

    fn copy(&self, from: &Location, to: &Location, args: EventArgs<Event>) -> ClResult<Option<Event>> {
        let (from, to) = (from.clone(), to.clone());
        Ok(self.enqueue(args, self.command(args, move || to.store(&from.load()))))
    }

    fn fill(&self, to: &Location, pattern: &[u8], args: EventArgs<Event>) -> ClResult<Filling<Self>> {
        let (to, size, len) = (to.clone(), to.extent().bytes(), pattern.len());
        ensure(len.is_power_of_two() && (to.offset | size).is_multiple_of(len), CL_INVALID_VALUE)?;
        let bytes = pattern.repeat(size / len);
        let event = self.enqueue(args, self.command(args, move || to.store(&bytes)));
        Ok(Filling { writes: Vec::new(), events: event.into_iter().collect() })
    }

    fn read(&self, from: &Location, to: HostMemory, args: EventArgs<Event>) -> ClResult<Transfer> {
        let from = from.clone();
        Ok(self.transfer(to, args, move |to| {
            to.bytes_mut().expect("room for a read").append(from.load()[..].into())
        }))
    }

    fn write(
        &self,
        to: &Location,
        runs: Option<&[Range<usize>]>,
        from: HostMemory,
        args: EventArgs<Event>,
    ) -> ClResult<Transfer> {
        let parts = match runs {
            Some(runs) => {
                runs.iter().map(|run| to.part(to.extent().slice(run.clone())?)).collect::<ClResult<_>>()?
            }
            None => vec![to.clone()],
        };
        Ok(self.transfer(from, args, move |from| {
            let mut bytes = from.to_bytes(parts.iter().map(|part| part.extent().bytes()).sum());
            parts.iter().for_each(|part| part.store(&bytes.split_to(part.extent().bytes())));
        }))
    }
}

impl DriverEvent for Event {
    fn status(&self) -> i32 {
        self.0.execution.get()
    }

    fn times(&self) -> Vec<u64> {
        self.0.times.borrow().clone()
    }

    fn when_finished(&self, callback: impl FnOnce() + Send + 'static) -> ClResult {
        if self.status() == CL_COMPLETE {
            callback();
        } else {
            self.0.callbacks.borrow_mut().push(Box::new(callback));
        }
        Ok(())
    }
}

impl Location {
    pub fn new(buffer: Buffer, offset: usize, layout: Layout) -> ClResult<Self> {
        range_within(offset, layout.span(), buffer.borrow().len())?;
        Ok(Self { buffer, offset, layout })
    }

    /// The region's bytes, without the gaps between its rows.
    fn load(&self) -> Vec<u8> {
        let buffer = &self.buffer.borrow()[self.offset..];
        self.layout.runs(self.extent().whole()).map(|run| &buffer[run]).collect::<Vec<_>>().concat()
    }

    fn store(&self, mut bytes: &[u8]) {
        let buffer = &mut self.buffer.borrow_mut()[self.offset..];
        for run in self.layout.runs(self.extent().whole()) {
            buffer[run.clone()]
                .copy_from_slice(bytes.split_off(..run.len()).expect("bytes for the whole region"));
        }
    }
}

impl DriverLocation for Location {
    fn extent(&self) -> Extent {
        self.layout.extent()
    }

    fn part(&self, piece: Piece) -> ClResult<Self> {
        let layout = Layout::new(piece.extent, self.layout.row_pitch(), self.layout.slice_pitch())?;
        Self::new(self.buffer.clone(), self.offset + self.layout.offset_of(piece.origin)?, layout)
    }

    fn check_linear(&self) -> ClResult {
        ensure(self.extent().is_linear(), CL_INVALID_VALUE)
    }

    fn uses_svm(&self) -> bool {
        false
    }
}

impl DriverLaunch for Launch {
    fn value_bytes(&self) -> usize {
        size_of_val(&self.tag)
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
        &self.event
    }

    fn reclaim(&mut self) -> Option<HostMemory> {
        self.memory.borrow_mut().take_if(|_| self.event.status() == CL_COMPLETE)
    }
}
