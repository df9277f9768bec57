//! Fills, in as many of the driver's commands as it takes.

use std::ops::Range;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::location::{Location, Place};
use super::{Event, Order, Queue};

/// NVIDIA's driver counts a fill's repeats of its pattern in a signed 32-bit number, from the start of the
/// buffer. Past that it hangs, faults or fills the wrong bytes. So a GPU is given nothing that ends beyond
/// this many repeats: a longer fill goes in pieces of this many bytes, each through a sub-buffer of its own.
const REPEATS: usize = 1 << 30;

impl Queue {
    /// Returns the events of all of its pieces, if `order` asks for any.
    pub fn fill(&self, to: &Location, pattern: &[u8], order: &Order) -> ClResult<Vec<Event>> {
        let (size, len) = (to.extent().bytes(), pattern.len());
        // One that is not valid goes to the driver whole, to be refused.
        let is_too_long = |offset: usize| {
            let is_valid = len.is_power_of_two() && (offset | size).is_multiple_of(len);
            is_valid && (offset + size) / len > REPEATS && !self.device.is_cpu()
        };
        let mut events = Vec::new();
        match &to.place {
            Place::Buffer(buffer, offset) if is_too_long(*offset) => {
                let (whole, origin) = buffer.outermost();
                for piece in pieces(origin + offset..origin + offset + size) {
                    let start = piece.start / REPEATS * REPEATS;
                    let view = whole.sub_buffer(0, start, piece.end - start)?.into();
                    let to = Location::bytes(view, piece.start - start..piece.end - start)?;
                    events.extend(self.fill_whole(&to, pattern, order)?);
                }
            }
            Place::Svm(..) if is_too_long(0) => {
                for piece in pieces(0..size) {
                    events.extend(self.fill_whole(&to.part(to.extent().slice(piece)?)?, pattern, order)?);
                }
            }
            _ => events.extend(self.fill_whole(to, pattern, order)?),
        }
        Ok(events)
    }

    fn fill_whole(&self, to: &Location, pattern: &[u8], order: &Order) -> ClResult<Option<Event>> {
        #[repr(align(128))]
        struct Aligned([u8; 128]);
        let mut aligned = Aligned([0; 128]);
        ensure(pattern.len() <= aligned.0.len(), CL_INVALID_VALUE)?;
        aligned.0[..pattern.len()].copy_from_slice(pattern);
        let (queue, size, region) = (self.raw(), to.extent().bytes(), to.extent().region());
        let (value, len) = (aligned.0.as_ptr().cast(), pattern.len());
        order.enqueue(|n, waits, event| {
            // SAFETY: the driver copies the pattern, which is large enough for any colour.
            Ok(unsafe {
                match &to.place {
                    Place::Buffer(buffer, at) => {
                        cl!(clEnqueueFillBuffer(queue, buffer.raw(), value, len, *at, size, n, waits, event))
                    }
                    Place::Image(image, origin) => {
                        let (origin, region) = (origin.as_ptr(), region.as_ptr());
                        cl!(clEnqueueFillImage(queue, image.raw(), value, origin, region, n, waits, event))
                    }
                    Place::Window(..) => CL_INVALID_VALUE,
                    Place::Svm(slab, address) if slab.kind.is_unified() => {
                        let fill = slab.context().function(|all| all.fill)?;
                        fill(queue, *address as _, value, len, size, n, waits, event)
                    }
                    Place::Svm(_, address) => {
                        cl!(clEnqueueSVMMemFill(queue, *address as _, value, len, size, n, waits, event))
                    }
                }
            })
        })
    }
}

/// Cuts a range at each multiple of `REPEATS`.
fn pieces(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    (range.start / REPEATS..range.end.div_ceil(REPEATS))
        .map(move |index| range.start.max(index * REPEATS)..range.end.min((index + 1) * REPEATS))
}
