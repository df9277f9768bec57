//! Copies within the device's memory.

use std::rc::Rc;

use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout, Piece};
use telecl_proto::limits::CHUNK_BYTES;
use telecl_proto::{ClResult, ensure};

use super::event::{Event, EventArgs};
use super::location::{Location, Place, rectangle};
use super::memory::Memory;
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
    // To the driver, a window or SVM is the host's side of a read or a write, unless that SVM needs a buffer.
    match (&from.place, &to.place) {
        (_, Place::Window(window, offset)) => {
            // SAFETY: the target lies inside a window, which is never unmapped.
            unsafe { read_to(queue, from, (window.address + offset) as _, to.layout, args) }
        }
        (Place::Window(window, offset), _) => {
            // SAFETY: the source lies inside a window, which is never unmapped.
            unsafe { write_from(queue, to, (window.address + offset) as _, from.layout, args) }
        }
        (Place::Svm(slab, _), Place::Buffer(..) | Place::Image(..))
        | (Place::Buffer(..) | Place::Image(..), Place::Svm(slab, _))
            if slab.needs_buffer() =>
        {
            with_any_layout(queue, from, to, args)
        }
        // Only USM's own copy takes USM on either side, so a copy from SVM to USM is made as a write.
        (source, Place::Svm(slab, address))
            if !(slab.backing.is_unified() && matches!(source, Place::Svm(..))) =>
        {
            // SAFETY: the target lies inside a slab, which the command's work keeps until it has finished.
            unsafe { read_to(queue, from, *address as _, to.layout, args) }
        }
        (Place::Svm(_, address), _) => {
            // SAFETY: the source lies inside a slab, which the command's work keeps until it has finished.
            unsafe { write_from(queue, to, *address as _, from.layout, args) }
        }
        _ => between_memory_objects(queue, Side::of(from)?, Side::of(to)?, args),
    }
}

/// A region that lies inside a live memory object.
#[derive(Clone, Copy)]
enum Side<'a> {
    Buffer(cl_mem, usize, Layout),
    /// With its origin and its region.
    Image(cl_mem, &'a [usize], [usize; 3]),
}

impl<'a> Side<'a> {
    fn of(location: &'a Location) -> ClResult<Self> {
        Ok(match &location.place {
            Place::Buffer(buffer, offset) => Self::Buffer(buffer.raw(), *offset, location.layout),
            Place::Image(image, origin) => Self::Image(image.raw(), origin, location.extent().region()),
            Place::Svm(slab, address) => {
                Self::Buffer(slab.as_buffer()?, address - slab.address, location.layout)
            }
            Place::Window(..) => return Err(CL_INVALID_VALUE),
        })
    }

    /// Drops the slice pitch of a region that has one slice.
    fn flat(self) -> ClResult<Self> {
        let Self::Buffer(buffer, offset, layout) = self else { return Ok(self) };
        Ok(Self::Buffer(buffer, offset, Layout::new(layout.extent(), layout.row_pitch(), 0)?))
    }
}

/// A copy between an image and a buffer takes only whole pixels without gaps. Any others go through a buffer of their own,
/// a chunk at a time.
fn with_any_layout(
    queue: &Queue,
    from: &Location,
    to: &Location,
    args: EventArgs<Event>,
) -> ClResult<Option<Event>> {
    let (source, target) = (Side::of(from)?, Side::of(to)?);
    let (image, offset, layout) = match (&from.place, &to.place, source, target) {
        (Place::Image(image, _), _, _, Side::Buffer(_, offset, layout))
        | (_, Place::Image(image, _), Side::Buffer(_, offset, layout), _) => (image, offset, layout),
        _ => return between_memory_objects(queue, source, target, args),
    };
    let goes_by_rows =
        queue.device.quirks.copies_only_first_layer && image.kind == CL_MEM_OBJECT_IMAGE1D_ARRAY;
    let (whole, mut latest) = (layout.extent(), None::<Rc<Event>>);
    if layout.is_contiguous() && offset.is_multiple_of(whole.element()) && !goes_by_rows {
        return between_memory_objects(queue, source, target, args);
    }
    let packed = Memory::scratch(&queue.context, whole.bytes().min(CHUNK_BYTES))?;
    let row = goes_by_rows.then(|| image.scratch_row(&queue.context, whole.region()[0])).transpose()?;
    for piece in flat_pieces(whole, goes_by_rows)? {
        let (from, to) = (from.part(piece)?, to.part(piece)?);
        let mut way = vec![Side::of(&from)?.flat()?, Side::of(&to)?.flat()?];
        way.insert(1, Side::Buffer(packed.raw(), 0, Layout::packed(piece.extent)));
        let beside_image = if matches!(source, Side::Image(..)) { 1 } else { 2 };
        row.iter()
            .for_each(|row| way.insert(beside_image, Side::Image(row.raw(), &[0; 3], piece.extent.region())));
        for step in way.windows(2) {
            let wait_list = latest.as_ref().map_or(args.wait_list, std::slice::from_ref);
            let event =
                between_memory_objects(queue, step[0], step[1], EventArgs { wait_list, with_event: true })?;
            latest = event.map(Rc::new);
        }
    }
    Ok(latest.and_then(Rc::into_inner).filter(|_| args.with_event))
}

/// Chunks that each lie in one slice, or in one row. A buffer's slices must be whole rows apart, which an image's need not be.
fn flat_pieces(whole: Extent, by_rows: bool) -> ClResult<impl Iterator<Item = Piece>> {
    let [width, height, depth] = whole.region();
    let rows = if by_rows { 1 } else { height };
    let sheet = Extent::new([width, rows, 1], whole.element())?;
    let starts = (0..depth).flat_map(move |z| (0..height).step_by(rows).map(move |y| (y, z)));
    Ok(starts.flat_map(move |(top, z)| {
        let mut offset = 0;
        std::iter::from_fn(move || {
            let Piece { origin: [x, y, _], extent } = sheet.piece_at(offset)?;
            offset += extent.bytes();
            Some(Piece { origin: [x, top + y, z], extent })
        })
    }))
}

/// Both sides have the same extent.
fn between_memory_objects(
    queue: &Queue,
    from: Side,
    to: Side,
    args: EventArgs<Event>,
) -> ClResult<Option<Event>> {
    let on = queue.raw();
    args.enqueue(|n, waits, event| match (from, to) {
        (Side::Buffer(a, a_at, from), Side::Buffer(b, b_at, to))
            if from.is_contiguous() && to.is_contiguous() =>
        {
            let size = from.extent().bytes();
            // SAFETY: both buffers are live, and both sides hold `size` bytes.
            Ok(unsafe { cl!(clEnqueueCopyBuffer(on, a, b, a_at, b_at, size, n, waits, event)) })
        }
        (Side::Buffer(a, a_at, from), Side::Buffer(b, b_at, to)) => {
            let (a_at, a_row, a_slice) = rectangle(from, a_at, queue.device.quirks);
            let (b_at, b_row, b_slice) = rectangle(to, b_at, queue.device.quirks);
            let [_, rows, slices] = from.extent().region();
            let region = [from.extent().row_bytes(), rows, slices];
            let (a_at, b_at, region) = (a_at.as_ptr(), b_at.as_ptr(), region.as_ptr());
            // SAFETY: both origins and the region are three numbers.
            Ok(unsafe {
                cl!(clEnqueueCopyBufferRect(
                    on, a, b, a_at, b_at, region, a_row, a_slice, b_row, b_slice, n, waits, event
                ))
            })
        }
        (Side::Image(a, a_at, region), Side::Image(b, b_at, _)) => {
            let (a_at, b_at, region) = (a_at.as_ptr(), b_at.as_ptr(), region.as_ptr());
            // SAFETY: both origins and the region are as long as the images need.
            Ok(unsafe { cl!(clEnqueueCopyImage(on, a, b, a_at, b_at, region, n, waits, event)) })
        }
        (Side::Image(a, a_at, region), Side::Buffer(b, b_at, _)) => {
            let (a_at, region) = (a_at.as_ptr(), region.as_ptr());
            // SAFETY: the origin and the region are as long as the image needs, and the buffer's side holds the pixels.
            Ok(unsafe { cl!(clEnqueueCopyImageToBuffer(on, a, b, a_at, region, b_at, n, waits, event)) })
        }
        (Side::Buffer(a, a_at, _), Side::Image(b, b_at, region)) => {
            let (b_at, region) = (b_at.as_ptr(), region.as_ptr());
            // SAFETY: the origin and the region are as long as the image needs, and the buffer's side holds the pixels.
            Ok(unsafe { cl!(clEnqueueCopyBufferToImage(on, a, b, a_at, b_at, region, n, waits, event)) })
        }
    })
}
