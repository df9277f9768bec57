//! Copies within the device's memory.

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::event::{Event, EventArgs};
use super::location::{Location, Place};
use super::queue::Queue;
use super::transfer::{read_to, write_from};

pub fn copy(
    queue: &Queue,
    from: &Location,
    to: &Location,
    args: EventArgs<Event>,
) -> ClResult<Option<Event>> {
    ensure(to.extent().region() == from.extent().region(), CL_INVALID_VALUE)?;
    ensure(to.extent().bytes() == from.extent().bytes(), CL_IMAGE_FORMAT_MISMATCH)?;
    // To the driver, a window or SVM is the host's side of a read or a write.
    match (&from.place, &to.place) {
        (_, Place::Window(window, offset)) => {
            // SAFETY: the target lies inside a window, which is never unmapped.
            unsafe { read_to(queue, from, (window.address + offset) as _, to.layout, args) }
        }
        (Place::Window(window, offset), _) => {
            // SAFETY: the source lies inside a window, which is never unmapped.
            unsafe { write_from(queue, to, (window.address + offset) as _, from.layout, args) }
        }
        // Only USM's own copy takes USM on either side, so a copy from SVM to USM is made as a write.
        (_, Place::Svm(slab, address)) if !(slab.kind.is_unified() && from.is_in_slab()) => {
            // SAFETY: the target lies inside a slab, which the command's work keeps until it has finished.
            unsafe { read_to(queue, from, *address as _, to.layout, args) }
        }
        (Place::Svm(_, address), _) => {
            // SAFETY: the source lies inside a slab, which the command's work keeps until it has finished.
            unsafe { write_from(queue, to, *address as _, from.layout, args) }
        }
        _ => between_memory_objects(queue, from, to, args),
    }
}

fn between_memory_objects(
    queue: &Queue,
    from: &Location,
    to: &Location,
    args: EventArgs<Event>,
) -> ClResult<Option<Event>> {
    let (on, size, region) = (queue.raw(), from.extent().bytes(), from.extent().region());
    let (contiguous, region) = (from.layout.is_contiguous() && to.layout.is_contiguous(), region.as_ptr());
    args.enqueue(|n, waits, event| match (&from.place, &to.place) {
        (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) if contiguous => {
            // SAFETY: both buffers are live, and both locations hold `size` bytes.
            Ok(unsafe { cl!(clEnqueueCopyBuffer(on, a.raw(), b.raw(), *a_at, *b_at, size, n, waits, event)) })
        }
        (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) => {
            let (a_at, a_row, a_slice) = from.rectangle(*a_at, queue.device.quirks);
            let (b_at, b_row, b_slice) = to.rectangle(*b_at, queue.device.quirks);
            let (a, b, a_at, b_at) = (a.raw(), b.raw(), a_at.as_ptr(), b_at.as_ptr());
            // SAFETY: both origins and the region are three numbers.
            Ok(unsafe {
                cl!(clEnqueueCopyBufferRect(
                    on, a, b, a_at, b_at, region, a_row, a_slice, b_row, b_slice, n, waits, event
                ))
            })
        }
        (Place::Image(a, a_at), Place::Image(b, b_at)) => {
            let (a, b, a_at, b_at) = (a.raw(), b.raw(), a_at.as_ptr(), b_at.as_ptr());
            // SAFETY: both origins and the region are three numbers.
            Ok(unsafe { cl!(clEnqueueCopyImage(on, a, b, a_at, b_at, region, n, waits, event)) })
        }
        (Place::Image(a, a_at), Place::Buffer(b, b_at)) => {
            let (a, b, a_at) = (a.raw(), b.raw(), a_at.as_ptr());
            // SAFETY: the origin and the region are three numbers, and the buffer's location holds `size` bytes.
            Ok(unsafe { cl!(clEnqueueCopyImageToBuffer(on, a, b, a_at, region, *b_at, n, waits, event)) })
        }
        (Place::Buffer(a, a_at), Place::Image(b, b_at)) => {
            let (a, b, b_at) = (a.raw(), b.raw(), b_at.as_ptr());
            // SAFETY: the origin and the region are three numbers, and the buffer's location holds `size` bytes.
            Ok(unsafe { cl!(clEnqueueCopyBufferToImage(on, a, b, *a_at, b_at, region, n, waits, event)) })
        }
        _ => Ok(CL_INVALID_VALUE),
    })
}
