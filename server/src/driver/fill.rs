//! Fills, in as many of the driver's commands as it takes.

use std::ops::Range;

use opencl_sys::*;
use telecl_proto::{ClResult, ensure};

use super::location::{Location, Place};
use super::{Event, Host, Order, Queue, Transfer};

/// NVIDIA's driver counts a fill's repeats of its pattern in a signed 32-bit number, from the start of the
/// buffer. Past that it hangs, faults or fills the wrong bytes. So a fill that ends beyond this many repeats goes
/// to a GPU in another way. Sub-buffers are none: filling a new buffer through them stalls that driver.
const REPEATS: usize = 1 << 30;

/// The largest buffer whose end a pattern of 16 bytes reaches. The longest pattern is over ten times as slow.
const REACH_OF_16: usize = 32_000_000_000;
const LONGEST_PATTERN: usize = 128;

/// The driver's commands that make up one fill.
#[derive(Default)]
pub struct Filling {
    pub writes: Vec<Transfer>,
    pub events: Vec<Event>,
}

impl Queue {
    /// The fill has ended when all of its commands have. A single one has an event only if `order` asks for it.
    pub fn fill(&self, to: &Location, pattern: &[u8], order: &Order) -> ClResult<Filling> {
        let (size, len) = (to.extent().bytes(), pattern.len());
        // One that is not valid goes to the driver whole, to be refused.
        let is_too_long = |offset: usize| {
            let is_valid =
                len.is_power_of_two() && len <= LONGEST_PATTERN && (offset | size).is_multiple_of(len);
            is_valid && (offset + size) / len > REPEATS && !self.device.is_cpu()
        };
        let mut filling = Filling::default();
        match &to.place {
            // The pattern is repeated into a longer one, and the edges that this leaves are written.
            Place::Buffer(_, offset) if is_too_long(*offset) => {
                let wide = if offset + size <= REACH_OF_16 { len.max(16) } else { LONGEST_PATTERN };
                let head = (offset.next_multiple_of(wide) - offset).min(size);
                let tail = head + (size - head) / wide * wide;
                if head < tail {
                    let body =
                        self.fill_whole(&slice(to, head..tail)?, &pattern.repeat(wide / len), order)?;
                    filling.events.extend(body);
                }
                for edge in [0..head, tail..size].into_iter().filter(|edge| !edge.is_empty()) {
                    let bytes = Host::Heap(pattern.repeat(edge.len() / len));
                    filling.writes.push(self.write(&slice(to, edge)?, bytes, &order.after(Vec::new()))?);
                }
            }
            // Here the count starts at the pointer, so pieces will do.
            Place::Svm(..) if is_too_long(0) => {
                for start in (0..size).step_by(REPEATS) {
                    let piece = slice(to, start..size.min(start + REPEATS))?;
                    filling.events.extend(self.fill_whole(&piece, pattern, order)?);
                }
            }
            _ => filling.events.extend(self.fill_whole(to, pattern, order)?),
        }
        Ok(filling)
    }

    fn fill_whole(&self, to: &Location, pattern: &[u8], order: &Order) -> ClResult<Option<Event>> {
        #[repr(align(128))]
        struct Aligned([u8; LONGEST_PATTERN]);
        let mut aligned = Aligned([0; LONGEST_PATTERN]);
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

fn slice(whole: &Location, bytes: Range<usize>) -> ClResult<Location> {
    whole.part(whole.extent().slice(bytes)?)
}
