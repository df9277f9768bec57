//! Fills, in as many of the driver's commands as it takes.

use std::ops::Range;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::event::{Event, EventArgs};
use super::host_memory::HostMemory;
use super::location::{Location, Place};
use super::queue::Queue;
use super::transfer::Transfer;

/// A driver with the quirk `overflows_in_long_fills` gets no fill that ends beyond this many repeats of its pattern.
const REPEATS: usize = 1 << 30;

/// The largest buffer whose end a pattern of 16 bytes reaches. The longest pattern is over ten times as slow.
const REACH_OF_16: usize = 32_000_000_000;
const LONGEST_PATTERN: usize = 128;

/// Returns the writes and the events of the other commands that make up the fill, which has finished when they all
/// have. A fill that takes a single command has an event only if `args` ask for one.
pub fn fill(
    queue: &Queue,
    to: &Location,
    pattern: &[u8],
    args: EventArgs<Event>,
) -> ClResult<(Vec<Transfer>, Vec<Event>)> {
    let (size, len) = (to.extent().bytes(), pattern.len());
    // A fill that is not valid goes to the driver whole, to be refused.
    let is_too_long = |offset: usize| {
        let is_valid = len.is_power_of_two() && len <= LONGEST_PATTERN && (offset | size).is_multiple_of(len);
        is_valid && (offset + size) / len > REPEATS && queue.device.quirks.overflows_in_long_fills
    };
    let (mut writes, mut events) = (Vec::new(), Vec::new());
    match &to.place {
        // The pattern is repeated into a longer one, and the edges that this leaves are written. Sub-buffers would be
        // no way out, because filling a new buffer through them stalls NVIDIA's driver.
        Place::Buffer(_, offset) if is_too_long(*offset) => {
            let wide = if offset + size <= REACH_OF_16 { len.max(16) } else { LONGEST_PATTERN };
            let head = (offset.next_multiple_of(wide) - offset).min(size);
            let tail = head + (size - head) / wide * wide;
            if head < tail {
                events.extend(fill_whole(queue, &slice(to, head..tail)?, &pattern.repeat(wide / len), args)?);
            }
            for edge in [0..head, tail..size].into_iter().filter(|edge| !edge.is_empty()) {
                let bytes = HostMemory::Heap(pattern.repeat(edge.len() / len));
                writes.push(Transfer::write(
                    queue,
                    &slice(to, edge)?,
                    bytes,
                    EventArgs { with_event: true, ..args },
                )?);
            }
        }
        // For SVM the driver counts repeats from the pointer that it is given, so filling in pieces is enough.
        Place::Svm(..) if is_too_long(0) => {
            for start in (0..size).step_by(REPEATS) {
                events.extend(fill_whole(
                    queue,
                    &slice(to, start..size.min(start + REPEATS))?,
                    pattern,
                    args,
                )?);
            }
        }
        _ => events.extend(fill_whole(queue, to, pattern, args)?),
    }
    Ok((writes, events))
}

fn fill_whole(
    queue: &Queue,
    to: &Location,
    pattern: &[u8],
    args: EventArgs<Event>,
) -> ClResult<Option<Event>> {
    #[repr(align(128))]
    struct Aligned([u8; LONGEST_PATTERN]);
    let mut aligned = Aligned([0; LONGEST_PATTERN]);
    ensure(pattern.len() <= aligned.0.len(), CL_INVALID_VALUE)?;
    aligned.0[..pattern.len()].copy_from_slice(pattern);
    let (on, size, region) = (queue.raw(), to.extent().bytes(), to.extent().region());
    let (value, len) = (aligned.0.as_ptr().cast(), pattern.len());
    args.enqueue(|n, waits, event| match &to.place {
        Place::Buffer(buffer, at) => {
            // SAFETY: the pattern is passed with its length, and the driver copies it.
            Ok(unsafe { cl!(clEnqueueFillBuffer(on, buffer.raw(), value, len, *at, size, n, waits, event)) })
        }
        Place::Image(image, origin) => {
            let (origin, region) = (origin.as_ptr(), region.as_ptr());
            // SAFETY: the driver copies the colour, and `value` is large enough for any.
            Ok(unsafe { cl!(clEnqueueFillImage(on, image.raw(), value, origin, region, n, waits, event)) })
        }
        Place::Window(..) => Ok(CL_INVALID_VALUE),
        Place::Svm(slab, address) if slab.backing.is_unified() => {
            let fill = slab.context().function(|all| all.fill)?;
            // SAFETY: the driver copies the pattern, and the location lies inside its slab.
            Ok(unsafe { fill(on, *address as _, value, len, size, n, waits, event) })
        }
        Place::Svm(_, address) => {
            // SAFETY: the driver copies the pattern, and the location lies inside its slab.
            Ok(unsafe { cl!(clEnqueueSVMMemFill(on, *address as _, value, len, size, n, waits, event)) })
        }
    })
}

fn slice(whole: &Location, bytes: Range<usize>) -> ClResult<Location> {
    whole.part(whole.extent().slice(bytes)?)
}
