//! What all `clEnqueue*` calls share: a queue, a wait list, and perhaps an event.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::Extent;
use telecl_proto::packed_launch::Header;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{BoundKernel, Copy, Marker, Place};
use telecl_proto::{ClResult, ensure};

use crate::objects::{
    Checked, Context, Event, Kernel, Memory, Operation, Queue, Sizes, Submission, Variant, submit_internally,
};
use crate::session::Completion;
use crate::shadow::{Allocation, Reach};

/// The command's event, if the program asked for one.
pub type Enqueued = ClResult<Option<Arc<Event>>>;

/// The command's event if the program asked for one, and its completion if it may not have finished yet.
type Watched = (Option<Arc<Event>>, Option<Arc<Completion>>);

pub struct EnqueueArgs {
    pub queue: Arc<Queue>,
    /// An error in the list is reported after those in the call's other arguments, as drivers do.
    pub waits: ClResult<Vec<Arc<Event>>>,
    pub wants_event: bool,
    memory: RefCell<Vec<Arc<Memory>>>,
    reach: RefCell<Reach>,
    /// If the command is for a command buffer, it goes here instead of to the queue.
    recorded: Option<Rc<Cell<Option<Checked>>>>,
}

impl EnqueueArgs {
    pub fn new(queue: Arc<Queue>, waits: ClResult<Vec<Arc<Event>>>, wants_event: bool) -> ClResult<Self> {
        ensure(!queue.is_on_device(), CL_INVALID_COMMAND_QUEUE)?;
        Ok(Self {
            queue,
            waits,
            wants_event,
            memory: RefCell::default(),
            reach: RefCell::default(),
            recorded: None,
        })
    }

    /// For a further command of the same call.
    pub fn after(
        queue: &Arc<Queue>,
        waits: impl IntoIterator<Item = Arc<Event>>,
        wants_event: bool,
    ) -> ClResult<Self> {
        Self::new(queue.clone(), Ok(Vec::from_iter(waits)), wants_event)
    }

    /// Has `command` make its checks, and returns what it would have enqueued.
    pub fn record(queue: &Arc<Queue>, command: impl FnOnce(Self) -> Enqueued) -> ClResult<Checked> {
        let recorded = Rc::new(Cell::new(None));
        command(Self {
            recorded: Some(recorded.clone()),
            ..Self::new(queue.clone(), Ok(Vec::new()), false)?
        })?;
        recorded.take().ok_or(CL_INVALID_OPERATION)
    }

    /// Submits a command that brings its own lists of what it uses.
    pub fn submit_recorded(self, mut submission: Submission) -> Enqueued {
        self.memory.replace(std::mem::take(&mut submission.memory));
        self.reach.replace(std::mem::take(&mut submission.reach));
        self.submit(CL_COMMAND_COMMAND_BUFFER_KHR, submission)
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.queue.context
    }

    /// Notes that the command uses this object, which must belong to the queue's context.
    pub fn uses(&self, memory: &Arc<Memory>) -> ClResult {
        self.context().check_same(&memory.context)?;
        self.memory.borrow_mut().push(memory.clone());
        if let Some((allocation, host)) = memory.allocation.clone().zip(memory.host.as_ref()) {
            // An image's reported size may leave out the gaps that its pitches make, so it may reach to the
            // allocation's end.
            let end = if memory.is_buffer() { host.address() + memory.size } else { allocation.range.end };
            let is_written = allocation.kind().is_twinned()
                || (memory.flags & CL_MEM_READ_ONLY == 0 && !allocation.is_read_only);
            self.reaches(allocation, host.address()..end, is_written);
        }
        Ok(())
    }

    /// Notes that the command uses this part of an allocation.
    pub fn reaches(&self, allocation: Arc<Allocation>, range: Range<usize>, is_written: bool) {
        self.reach.borrow_mut().add(allocation, range, is_written);
    }

    /// Does as `bind` for a whole launch, if that can travel in the packed form.
    pub fn pack(&self, kernel: &Kernel, header: &Header) -> Option<(Vec<u8>, Sizes)> {
        let mut memory = Vec::new();
        let can_pack = self.queue.site.session.takes_packed_launches();
        let packed = can_pack.then(|| kernel.pack(header, &mut memory)).flatten()?;
        self.memory.replace(memory);
        Some(packed)
    }

    /// Submits a packed launch by the short way if it can. Returns whether it did.
    pub fn submit_plain(&self, packed: &[u8]) -> ClResult<bool> {
        if self.wants_event || !self.waits.as_ref().is_ok_and(Vec::is_empty) {
            return Ok(false);
        }
        self.queue.submit_plain(packed, &self.memory.borrow())
    }

    /// Returns the kernel with all of its arguments, and notes that the command uses their memory.
    pub fn bind(&self, kernel: &Kernel, variant: &Variant) -> ClResult<BoundKernel> {
        let mut over_svm = Vec::new();
        let bound = kernel.bind(
            variant,
            |_| true,
            &mut self.reach.borrow_mut(),
            |memory| {
                if memory.allocation.is_some() {
                    over_svm.push(memory);
                } else {
                    self.memory.borrow_mut().push(memory);
                }
            },
        )?;
        over_svm.iter().try_for_each(|memory| self.uses(memory)).map(|()| bound)
    }

    /// Whether the command would start at once, so that the client may as well do it now.
    pub fn is_due(&self) -> bool {
        let is_met = |event: &Arc<Event>| {
            Arc::ptr_eq(&event.context, self.context()) && event.completion.has_completed()
        };
        self.waits.as_ref().is_ok_and(|waits| waits.iter().all(is_met)) && self.queue.is_idle()
    }

    pub fn check_buffer(&self, buffer: &Arc<Memory>) -> ClResult {
        ensure(buffer.is_buffer(), CL_INVALID_MEM_OBJECT)?;
        self.uses(buffer)?;
        let offset = buffer.root().1 as u64;
        let aligned =
            || offset.is_multiple_of((self.queue.device.number(CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8).max(1));
        ensure(offset == 0 || aligned(), CL_MISALIGNED_SUB_BUFFER_OFFSET)
    }

    /// Whether the command may have to wait for a user event.
    pub fn is_gated(&self) -> bool {
        self.queue.is_gated() || self.waits.iter().flatten().any(|event| event.completion.is_gated())
    }

    /// Does what `submit` does, and also returns the command's completion if it may not have finished yet.
    pub fn submit_watched(mut self, command_type: u32, submission: Submission) -> ClResult<Watched> {
        let wants_event = self.wants_event;
        self.wants_event |= !submission.is_blocking;
        let event = self.submit(command_type, submission)?;
        let completion = event.as_ref().map(|event| event.completion.clone());
        Ok((event.filter(|_| wants_event), completion))
    }

    /// Submits the command to the library's own queue on the same server.
    pub fn submit_internally(self, submission: Submission) -> ClResult {
        let (reach, memory) = (self.reach.into_inner(), self.memory.into_inner());
        submit_internally(&self.queue.context, &self.queue.site, Submission { reach, memory, ..submission })
    }

    pub fn submit(self, command_type: u32, submission: Submission) -> Enqueued {
        if let Some(recorded) = self.recorded {
            let Operation::Device(work) = submission.operation else { return Err(CL_INVALID_OPERATION) };
            recorded.set(Some(Checked { work, memory: self.memory.take(), reach: self.reach.take() }));
            return Ok(None);
        }
        let waits = self.waits?;
        waits.iter().try_for_each(|event| self.queue.context.check_same(&event.context))?;
        let waits = waits.iter().map(|event| event.completion.clone()).chain(submission.waits).collect();
        let completion = self.queue.submit(Submission {
            waits,
            has_event: self.wants_event,
            reach: self.reach.into_inner(),
            memory: self.memory.into_inner(),
            ..submission
        })?;
        Ok(completion.map(|completion| {
            Event::new(self.queue.context.clone(), Some(self.queue), command_type, completion)
        }))
    }
}

/// Makes a command that does nothing but take its place in the queue's order.
pub fn nothing() -> Submission {
    Submission::of(Work::Marker(Marker::default()))
}

pub fn copying(from: Place, to: Place, extent: Extent) -> Submission {
    Submission::of(Work::Copy(Copy { from: Some(from), to: Some(to), region: Some(extent.region().into()) }))
}
