//! Native kernels. The function is the program's, so it runs on the client, on a copy of its buffers. The queue gets a
//! read of each, and then a write of its changed pages that waits for the function.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::Digests;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::{EnqueueArgs, Enqueued, event};
use crate::host::{HostPtr, HostRegion, Pages, Tracking};
use crate::objects::{Event, Memory, Object, Operation, Queue, Submission};

/// A buffer, or null, and the place in the arguments for the address of its bytes.
pub struct Pointer {
    pub buffer: Option<Arc<Memory>>,
    pub offset: usize,
}

/// The host's copy of a buffer.
struct Staged {
    buffer: Arc<Memory>,
    region: HostRegion,
    tracking: Option<Tracking>,
}

/// The copies of one call's buffers. Those that share storage on the device share it here too.
#[derive(Default)]
struct Staging {
    storage: HashMap<usize, HostPtr>,
    buffers: Vec<Staged>,
}

impl Staging {
    /// Returns the address of the buffer's copy.
    fn add(&mut self, buffer: Arc<Memory>) -> ClResult<usize> {
        let (root, offset) = buffer.root();
        let storage = match self.storage.entry(root.address()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(HostPtr::of_pages(Pages::anywhere(root.size)?)),
        };
        let start = storage.advance(offset)?;
        if !self.buffers.iter().any(|staged| Arc::ptr_eq(&staged.buffer, &buffer)) {
            let digests = (buffer.size > INLINE_BYTES).then(|| Digests::new(buffer.size, None));
            let tracking =
                digests.map(|digests| Tracking { digests, offset: 0, mirror: None, is_stale: false });
            self.buffers.push(Staged { region: start.bytes(buffer.size)?, tracking, buffer });
        }
        Ok(start.address())
    }
}

impl Staged {
    fn transfer(&self, queue: &Arc<Queue>, after: &Arc<Event>, is_read: bool) -> Enqueued {
        let args = EnqueueArgs::after(queue, [after.clone()], true)?;
        args.uses(&self.buffer)?;
        let operation = if is_read { Operation::Read } else { Operation::Write };
        let operation = operation(self.buffer.place([0; 3]), self.region.clone(), self.tracking.clone());
        args.submit(CL_COMMAND_NATIVE_KERNEL, Submission::new(operation))
    }
}

/// `function` gets the address of a copy of `block`, or 0.
pub fn enqueue(
    mut args: EnqueueArgs,
    function: impl FnOnce(usize) + Send + 'static,
    block: Option<HostRegion>,
    pointers: Vec<Pointer>,
) -> Enqueued {
    let (queue, wants_event) = (args.queue.clone(), args.wants_event);
    let kinds = queue.device.number(CL_DEVICE_EXECUTION_CAPABILITIES);
    ensure(kinds & CL_EXEC_NATIVE_KERNEL != 0, CL_INVALID_OPERATION)?;
    let mut staging = Staging::default();
    let block = block.map(|block| copy_arguments(&queue, &block, pointers, &mut staging)).transpose()?;

    let _turn = queue.take_turn();
    args.wants_event = true;
    let start = args.submit(CL_COMMAND_NATIVE_KERNEL, nothing())?.ok_or(CL_OUT_OF_RESOURCES)?;
    let mut ready = start.clone();
    for staged in &staging.buffers {
        ready = staged.transfer(&queue, &ready, true)?.ok_or(CL_OUT_OF_RESOURCES)?;
    }
    let mut last = event::create_user(queue.context.clone())?;
    let (has_run, storage) = (last.clone(), staging.storage);
    event::set_callback(ready, CL_COMPLETE, move |_, status| {
        if status == CL_COMPLETE {
            function(block.as_ref().map_or(0, HostPtr::address));
        }
        drop(storage);
        // If the session has been lost, the event has failed already.
        let _ = event::set_user_status(&has_run, status);
    })?;
    for staged in staging.buffers.iter().filter(|staged| staged.buffer.flags & CL_MEM_READ_ONLY == 0) {
        last = staged.transfer(&queue, &last, false)?.ok_or(CL_OUT_OF_RESOURCES)?;
    }
    let end = EnqueueArgs::after(&queue, [last], wants_event)?.submit(CL_COMMAND_NATIVE_KERNEL, nothing())?;
    Ok(end.inspect(|end| _ = end.start.set(start)))
}

/// Copies the arguments, with the addresses of the buffers' copies in their places.
fn copy_arguments(
    queue: &Arc<Queue>,
    block: &HostRegion,
    pointers: Vec<Pointer>,
    staging: &mut Staging,
) -> ClResult<HostPtr> {
    let size = block.extent().bytes();
    let pages = Pages::anywhere(size)?;
    block.copy_to(pages.clone())?;
    let copy = HostPtr::of_pages(pages);
    for Pointer { buffer, offset } in pointers {
        ensure(size.checked_sub(offset).is_some_and(|room| room >= size_of::<usize>()), CL_INVALID_VALUE)?;
        let stage = |buffer| {
            EnqueueArgs::after(queue, None, false)?.check_buffer(&buffer)?;
            staging.add(buffer)
        };
        let address = buffer.map_or(Ok(0), stage)?.to_ne_bytes();
        let place = copy.advance(offset)?.bytes(address.len())?;
        place.scatter(place.extent().whole(), address[..].into());
    }
    Ok(copy)
}
