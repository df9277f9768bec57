//! Native kernels. The function is the program's, so it runs on the client, on copies of its buffers. The queue gets two
//! markers. The first one's callback fetches the buffers, calls the function and sends what that has changed. It then
//! sets a user event, for which the second marker waits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::mirror::PAGE;
use telecl_proto::mirror::runs::Runs;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, event};
use crate::host::{HostPtr, HostRegion, Pages};
use crate::objects::{Memory, Object, Operation, Queue, Submission};
use crate::session::NativeKernel;

/// Changes are found in units of so many bytes.
const WORD: usize = 4;

/// A buffer, or null, and the place in the arguments for the address of its bytes.
pub struct Pointer {
    pub buffer: Option<Arc<Memory>>,
    pub offset: usize,
}

/// `function` gets the address of a copy of `block`, or 0.
pub fn enqueue(
    mut args: EnqueueArgs,
    function: impl FnOnce(usize) + Send + 'static,
    block: Option<HostRegion>,
    pointers: Vec<Pointer>,
) -> Enqueued {
    let (queue, block) =
        (args.queue.clone(), block.map(|block| block.raw_bytes(0..block.extent().bytes()).to_vec()));
    let kinds = queue.device.number(CL_DEVICE_EXECUTION_CAPABILITIES);
    ensure(kinds & CL_EXEC_NATIVE_KERNEL != 0, CL_INVALID_OPERATION)?;
    let mut end = EnqueueArgs::after(&queue, None, args.wants_event)?;
    for Pointer { buffer, offset } in &pointers {
        let room = block.as_ref().and_then(|block| block.len().checked_sub(*offset));
        ensure(room >= Some(size_of::<usize>()), CL_INVALID_VALUE)?;
        buffer.iter().try_for_each(|buffer| args.check_buffer(buffer).and(end.uses(buffer)))?;
    }

    let counted = Arc::new(NativeKernel::admit());
    let (due, _turn) = (counted.clone(), queue.take_turn());
    args.wants_event = true;
    let start = Submission { on_success: Some(Box::new(move || due.note_due())), ..nothing() };
    let start = args.submit(CL_COMMAND_NATIVE_KERNEL, start)?.ok_or(CL_OUT_OF_RESOURCES)?;
    let (has_run, its_queue) = (event::create_user(queue.context.clone())?, queue.clone());
    end.waits = Ok(vec![has_run.clone()]);
    event::set_callback(start.clone(), CL_COMPLETE, move |_, status| {
        let outcome = telecl_proto::check(status).and_then(|()| run(&its_queue, function, block, pointers));
        // If the session has been lost, the event has failed already.
        let _ = event::set_user_status(&has_run, outcome.err().unwrap_or(CL_COMPLETE));
        drop(counted);
    })?;
    Ok(end.submit(CL_COMMAND_NATIVE_KERNEL, nothing())?.inspect(|end| _ = end.start.set(start)))
}

fn run(
    queue: &Arc<Queue>,
    function: impl FnOnce(usize),
    mut block: Option<Vec<u8>>,
    pointers: Vec<Pointer>,
) -> ClResult {
    let mut staging = Staging { queue, storage: HashMap::new(), buffers: Vec::new() };
    for Pointer { buffer, offset } in pointers {
        let address = buffer.map_or(Ok(0), |buffer| staging.fetch(buffer))?.to_ne_bytes();
        block.iter_mut().for_each(|block| block[offset..][..address.len()].copy_from_slice(&address));
    }
    function(block.as_mut().map_or(0, |block| block.as_mut_ptr() as usize));
    staging.send_changes()
}

/// The host's copies of one call's buffers. Those that share storage on the device share it here too.
struct Staging<'a> {
    queue: &'a Arc<Queue>,
    storage: HashMap<usize, HostPtr>,
    /// Each with its copy, and the bytes that it came with unless it is read-only.
    buffers: Vec<(Arc<Memory>, HostPtr, Option<Vec<u8>>)>,
}

impl Staging<'_> {
    /// Returns the address at which the function finds the buffer's bytes.
    fn fetch(&mut self, buffer: Arc<Memory>) -> ClResult<usize> {
        // Memory that has a twin is up to date, and setting the user event sends its changes.
        if buffer.allocation.as_ref().is_some_and(|under| under.kind().is_twinned()) {
            return Ok(buffer.view()?.address());
        }
        let (root, offset) = buffer.root();
        let storage = match self.storage.entry(root.address()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(HostPtr::of_pages(Pages::anywhere(root.size)?)),
        };
        let copy = storage.advance(offset)?;
        let (address, region) = (copy.address(), copy.bytes(buffer.size)?);
        if !self.buffers.iter().any(|(known, ..)| Arc::ptr_eq(known, &buffer)) {
            self.submit(&buffer, Operation::Read(buffer.place([0; 3]), region.clone(), None), true)?;
            let before =
                (buffer.flags & CL_MEM_READ_ONLY == 0).then(|| region.raw_bytes(0..buffer.size).to_vec());
            self.buffers.push((buffer, copy, before));
        }
        Ok(address)
    }

    fn send_changes(&self) -> ClResult {
        // On an out-of-order queue, other commands may be writing between the changes.
        let is_in_order = self.queue.flags() & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE == 0;
        for (buffer, copy, before) in &self.buffers {
            let Some(before) = before else { continue };
            let runs = changes(before, &copy.bytes(buffer.size)?, if is_in_order { PAGE } else { 0 });
            for (index, run) in runs.iter().enumerate() {
                let bytes = copy.advance(run.start)?.bytes(run.len())?;
                let write = Operation::Write(buffer.place([run.start, 0, 0]), bytes, None);
                self.submit(buffer, write, index + 1 == runs.len())?;
            }
        }
        Ok(())
    }

    fn submit(&self, buffer: &Arc<Memory>, operation: Operation, is_blocking: bool) -> ClResult {
        let args = EnqueueArgs::after(self.queue, None, false)?;
        args.uses(buffer)?;
        args.submit_internally(Submission::new(operation).blocking(is_blocking))
    }
}

/// The runs of words that differ. Two that are at most `gap` bytes apart count as one.
fn changes(before: &[u8], now: &HostRegion, gap: usize) -> Runs {
    let (mut runs, mut page) = (Vec::<Range<usize>>::new(), [0; PAGE]);
    for (start, old) in (0..).step_by(PAGE).zip(before.chunks(PAGE)) {
        let new = &mut page[..old.len()];
        now.raw_bytes(start..start + old.len()).copy_to(new);
        if new == old {
            continue;
        }
        let words = (start..).step_by(WORD).zip(old.chunks(WORD).zip(new.chunks(WORD)));
        for (at, (word, _)) in words.filter(|(_, (old, new))| old != new) {
            match runs.last_mut() {
                Some(last) if at - last.end <= gap => last.end = at + word.len(),
                _ => runs.push(at..at + word.len()),
            }
        }
    }
    runs
}
