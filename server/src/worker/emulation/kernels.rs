//! Running the kernels of `pages.cl`, on an in-order queue of the worker's own.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::{CL_INVALID_VALUE, CL_OUT_OF_RESOURCES};
use telecl_proto::ClResult;
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::mirror::PAGE;

use super::edits::Edits;
use super::replica::Replica;
use crate::driver::{
    self, Argument, Context, Event, EventArgs, HostMemory, Kernel, Location, Memory, NdRange, Program, Queue,
    Transfer,
};
use crate::worker::bulk::Bulk;
use crate::worker::digest::{self, BLOCK_BYTES, KEY};

/// The most pages that one search can find.
pub const CAPACITY: usize = 1024;

/// One page that has been found, behind a block that says which it is.
pub const RECORD_BYTES: usize = BLOCK_BYTES + PAGE;

const GROUP_SIZE: usize = 64;

const ALONE: EventArgs<Event> = EventArgs { wait_list: &[], with_event: false };
const WATCHED: EventArgs<Event> = EventArgs { wait_list: &[], with_event: true };

pub struct Kernels {
    pub queue: Queue,
    gather: Kernel,
    scatter: Kernel,
    key: Arc<Memory>,
    found: Arc<Memory>,
    edits: Arc<Memory>,
    bulk: Arc<Bulk>,
    _program: Program,
}

impl Kernels {
    /// Also returns the write of the digests' key.
    pub fn new(context: Arc<Context>, bulk: Arc<Bulk>) -> ClResult<(Self, Transfer)> {
        let program =
            Program::from_source(&context, [digest::SOURCE, include_str!("pages.cl")].concat().as_bytes())?;
        program.build(&[], Some(format!("-DGROUP_SIZE={GROUP_SIZE} -DCAPACITY={CAPACITY}u").as_bytes()))?;
        let key = &KEY[..PAGE + 3 * BLOCK_BYTES];
        let kernels = Self {
            gather: Kernel::new(&program, b"gather")?,
            scatter: Kernel::new(&program, b"scatter")?,
            key: Memory::scratch(&context, key.len())?,
            found: Memory::scratch(&context, BLOCK_BYTES + CAPACITY * RECORD_BYTES)?,
            edits: Memory::scratch(&context, CHUNK_BYTES)?,
            queue: Queue::new(context.clone(), context.device().clone(), 0, &[])?,
            bulk,
            _program: program,
        };
        kernels.fill(&Location::bytes(kernels.found.clone(), 0..BLOCK_BYTES)?, &[0; BLOCK_BYTES])?;
        let to = Location::bytes(kernels.key.clone(), 0..key.len())?;
        let write = Transfer::write(&kernels.queue, &to, HostMemory::Heap(key.into()), WATCHED)?;
        Ok((kernels, write))
    }

    /// The location must start and end at multiples of 16 bytes, so that the fill needs no writes.
    fn fill(&self, to: &Location, pattern: &[u8]) -> ClResult {
        driver::fill(&self.queue, to, pattern, ALONE).map(drop)
    }

    /// Makes a new slab all zeros, as its replica is.
    pub fn clear(&self, Replica { slab, digests, .. }: &Replica) -> ClResult {
        if !slab.context().has_only_cpus() {
            self.fill(&Location::slab(slab.clone())?, &[0; 4])?;
        }
        let blank = digest::digest(&[0; PAGE]).map(u64::to_ne_bytes);
        self.fill(&Location::bytes(digests.clone(), 0..digests.size)?, blank.as_flattened())
    }

    /// Returns the write that gives the kernel these edits.
    pub fn scatter(&mut self, edits: &Edits) -> ClResult<Transfer> {
        let mut from = self.room(edits.bytes());
        edits.write_to(&mut from.bytes_mut().ok_or(CL_INVALID_VALUE)?);
        let to = Location::bytes(self.edits.clone(), 0..edits.bytes())?;
        let write = Transfer::write(&self.queue, &to, from, WATCHED)?;
        let first_head = (edits.line_bytes() / BLOCK_BYTES) as u32;
        let arguments = arguments(&edits.replica, [&self.key, &self.edits], &[first_head]);
        launch(&mut self.scatter, &self.queue, arguments, edits.pages()).map(|()| write)
    }

    /// Looks for changes among these pages. `counted` is how many all earlier searches have found.
    pub fn gather(&mut self, replica: &Replica, pages: Range<usize>, tag: u32, counted: u32) -> ClResult {
        let arguments = arguments(replica, [&self.key, &self.found], &[pages.start as u32, tag, counted]);
        launch(&mut self.gather, &self.queue, arguments, pages.len())
    }

    /// Reads at most a chunk of what has been gathered.
    pub fn read_found(&self, bytes: Range<usize>) -> ClResult<Transfer> {
        let to = self.room(bytes.len());
        let read = Transfer::read(&self.queue, &Location::bytes(self.found.clone(), bytes)?, to, WATCHED)?;
        self.queue.flush().map(|()| read)
    }

    /// Has all later commands here wait for these events too. Returns an event that stands for all commands so far. It
    /// is a barrier's, since no other queue's kernels can hold that up.
    pub fn fence(&self, wait_list: &[Rc<Event>]) -> ClResult<Rc<Event>> {
        let event =
            self.queue.barrier(EventArgs { wait_list, with_event: true })?.ok_or(CL_OUT_OF_RESOURCES)?;
        self.queue.flush().map(|()| event.into())
    }

    fn room(&self, len: usize) -> HostMemory {
        self.bulk.room(!self.queue.device.is_cpu(), len)
    }
}

fn arguments(
    Replica { slab, digests, .. }: &Replica,
    buffers: [&Arc<Memory>; 2],
    numbers: &[u32],
) -> Vec<Argument> {
    let value = |bytes: &[u8]| Argument::Data(Bytes::copy_from_slice(bytes));
    let memory =
        [Argument::Svm(slab.clone(), slab.address), value(&((slab.size / BLOCK_BYTES) as u64).to_ne_bytes())];
    let buffers = [digests].into_iter().chain(buffers).cloned().map(Argument::Memory);
    memory
        .into_iter()
        .chain(buffers)
        .chain(numbers.iter().map(|number| value(&number.to_ne_bytes())))
        .collect()
}

fn launch(kernel: &mut Kernel, queue: &Queue, arguments: Vec<Argument>, pages: usize) -> ClResult {
    (0..).zip(&arguments).try_for_each(|(index, argument)| kernel.set_argument(index, argument))?;
    let range = NdRange::new(1, None, Some([pages * GROUP_SIZE, 1, 1]), Some([GROUP_SIZE, 1, 1]))?;
    kernel.launch(queue, &range, ALONE).map(drop)
}
