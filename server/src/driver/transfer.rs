//! The commands that move bytes, and the memory at each end of them.

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::{Extent, Layout, Piece, range_within};
use telecl_proto::{ClResult, ensure};

use super::{Event, Memory, Order, Queue, Slab, Slot};

/// A box of the device's memory that has been checked to lie inside its buffer or slab. An image's
/// bounds are the driver's to check.
pub struct Location {
    place: Place,
    layout: Layout,
}

enum Place {
    Buffer(Arc<Memory>, usize),
    Image(Arc<Memory>, [usize; 3]),
    Svm(Arc<Slab>, usize),
}

impl Location {
    pub fn buffer(buffer: Arc<Memory>, offset: usize, layout: Layout) -> ClResult<Self> {
        ensure(buffer.kind == CL_MEM_OBJECT_BUFFER, CL_INVALID_MEM_OBJECT)?;
        range_within(offset, layout.span(), buffer.size)?;
        Ok(Self { place: Place::Buffer(buffer, offset), layout })
    }

    pub fn image(image: Arc<Memory>, origin: [usize; 3], region: [usize; 3]) -> ClResult<Self> {
        ensure(image.is_image(), CL_INVALID_MEM_OBJECT)?;
        ensure(origin.iter().chain(&region).all(|&at| at <= u32::MAX as usize), CL_INVALID_VALUE)?;
        Ok(Self {
            layout: Layout::packed(Extent::new(region, image.element)?),
            place: Place::Image(image, origin),
        })
    }

    pub fn svm(slab: Arc<Slab>, address: usize, extent: Extent) -> ClResult<Self> {
        slab.pointer(address, extent.bytes())?;
        Ok(Self { place: Place::Svm(slab, address), layout: Layout::packed(extent) })
    }

    pub fn extent(&self) -> Extent {
        self.layout.extent()
    }

    pub fn uses_svm(&self) -> bool {
        match &self.place {
            Place::Buffer(memory, _) | Place::Image(memory, _) => memory.slab.is_some(),
            Place::Svm(..) => true,
        }
    }

    /// The part of it that a piece of its extent covers.
    pub fn part(&self, piece: Piece) -> ClResult<Self> {
        let shift = self.layout.offset_of(piece.origin)?;
        match &self.place {
            Place::Buffer(buffer, offset) => {
                let layout = Layout::new(piece.extent, self.layout.row_pitch(), self.layout.slice_pitch())?;
                Self::buffer(buffer.clone(), offset + shift, layout)
            }
            Place::Image(image, origin) => Self::image(
                image.clone(),
                std::array::from_fn(|axis| origin[axis] + piece.origin[axis]),
                piece.extent.region(),
            ),
            Place::Svm(slab, address) => Self::svm(slab.clone(), address + shift, piece.extent),
        }
    }

    /// A buffer's offset as the origin of a rectangle, and its two pitches.
    fn rectangle(&self, offset: usize) -> ([usize; 3], usize, usize) {
        let (row, slice) = (self.layout.row_pitch(), self.layout.slice_pitch());
        ([offset % slice % row, offset % slice / row, offset / slice], row, slice)
    }
}

/// The worker's end of a transfer, packed.
pub enum Host {
    Staged(Slot),
    Heap(Vec<u8>),
    /// Only for writing to the device.
    Received(Bytes),
}

/// A transfer that the driver may still be working on. Its memory is leaked rather than freed under it.
pub struct Transfer {
    pub event: Rc<Event>,
    host: Option<Host>,
}

impl Transfer {
    /// Takes the memory back, once the command has ended.
    pub fn reclaim(&mut self) -> Option<Host> {
        self.host.take_if(|_| self.event.status() <= CL_COMPLETE)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        std::mem::forget(self.host.take());
    }
}

impl Queue {
    pub fn read(&self, from: &Location, mut host: Host, order: &Order) -> ClResult<Transfer> {
        let (queue, size, region) = (self.raw(), from.extent().bytes(), from.extent().region());
        let to: &mut [u8] = match &mut host {
            Host::Staged(slot) => slot,
            Host::Heap(bytes) => bytes,
            Host::Received(_) => &mut [],
        };
        let to = to.get_mut(..size).ok_or(CL_INVALID_VALUE)?.as_mut_ptr().cast::<c_void>();
        let (corner, region) = ([0usize; 3], region.as_ptr());
        // SAFETY: `to` has room for the packed box, and the `Transfer` keeps it until the command ends.
        host.enqueue(order, |n, waits, event| {
            Ok(unsafe {
                match &from.place {
                    Place::Buffer(buffer, offset) if from.layout.is_contiguous() => {
                        cl!(clEnqueueReadBuffer(
                            queue,
                            buffer.raw(),
                            CL_FALSE,
                            *offset,
                            size,
                            to,
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Buffer(buffer, offset) => {
                        let (origin, row, slice) = from.rectangle(*offset);
                        cl!(clEnqueueReadBufferRect(
                            queue,
                            buffer.raw(),
                            CL_FALSE,
                            origin.as_ptr(),
                            corner.as_ptr(),
                            region,
                            row,
                            slice,
                            0,
                            0,
                            to,
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Image(image, origin) => {
                        cl!(clEnqueueReadImage(
                            queue,
                            image.raw(),
                            CL_FALSE,
                            origin.as_ptr(),
                            region,
                            0,
                            0,
                            to,
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Svm(_, address) => {
                        cl!(clEnqueueSVMMemcpy(queue, CL_FALSE, to, *address as _, size, n, waits, event))
                    }
                }
            })
        })
    }

    pub fn write(&self, to: &Location, host: Host, order: &Order) -> ClResult<Transfer> {
        let (queue, size, region) = (self.raw(), to.extent().bytes(), to.extent().region());
        let from = host.get(..size).ok_or(CL_INVALID_VALUE)?.as_ptr().cast::<c_void>();
        let (corner, region) = ([0usize; 3], region.as_ptr());
        // SAFETY: `from` holds the packed box, and the `Transfer` keeps it until the command ends.
        host.enqueue(order, |n, waits, event| {
            Ok(unsafe {
                match &to.place {
                    Place::Buffer(buffer, offset) if to.layout.is_contiguous() => {
                        cl!(clEnqueueWriteBuffer(
                            queue,
                            buffer.raw(),
                            CL_FALSE,
                            *offset,
                            size,
                            from,
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Buffer(buffer, offset) => {
                        let (origin, row, slice) = to.rectangle(*offset);
                        cl!(clEnqueueWriteBufferRect(
                            queue,
                            buffer.raw(),
                            CL_FALSE,
                            origin.as_ptr(),
                            corner.as_ptr(),
                            region,
                            row,
                            slice,
                            0,
                            0,
                            from,
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Image(image, origin) => {
                        cl!(clEnqueueWriteImage(
                            queue,
                            image.raw(),
                            CL_FALSE,
                            origin.as_ptr(),
                            region,
                            0,
                            0,
                            from.cast_mut(),
                            n,
                            waits,
                            event
                        ))
                    }
                    Place::Svm(_, address) => {
                        cl!(clEnqueueSVMMemcpy(queue, CL_FALSE, *address as _, from, size, n, waits, event))
                    }
                }
            })
        })
    }

    pub fn copy(&self, from: &Location, to: &Location, order: &Order) -> ClResult<Option<Event>> {
        let (queue, size, region) = (self.raw(), from.extent().bytes(), from.extent().region());
        ensure(to.extent().region() == region, CL_INVALID_VALUE)?;
        ensure(to.extent().bytes() == size, CL_IMAGE_FORMAT_MISMATCH)?;
        let (contiguous, region) =
            (from.layout.is_contiguous() && to.layout.is_contiguous(), region.as_ptr());
        // SAFETY: every origin and region is three numbers, and both locations hold `size` bytes.
        order.enqueue(|n, waits, event| {
            Ok(unsafe {
                match (&from.place, &to.place) {
                    (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) if contiguous => {
                        cl!(clEnqueueCopyBuffer(queue, a.raw(), b.raw(), *a_at, *b_at, size, n, waits, event))
                    }
                    (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) => {
                        let ((a_at, a_row, a_slice), (b_at, b_row, b_slice)) =
                            (from.rectangle(*a_at), to.rectangle(*b_at));
                        cl!(clEnqueueCopyBufferRect(
                            queue,
                            a.raw(),
                            b.raw(),
                            a_at.as_ptr(),
                            b_at.as_ptr(),
                            region,
                            a_row,
                            a_slice,
                            b_row,
                            b_slice,
                            n,
                            waits,
                            event
                        ))
                    }
                    (Place::Image(a, a_at), Place::Image(b, b_at)) => {
                        cl!(clEnqueueCopyImage(
                            queue,
                            a.raw(),
                            b.raw(),
                            a_at.as_ptr(),
                            b_at.as_ptr(),
                            region,
                            n,
                            waits,
                            event
                        ))
                    }
                    (Place::Image(a, a_at), Place::Buffer(b, b_at)) => {
                        cl!(clEnqueueCopyImageToBuffer(
                            queue,
                            a.raw(),
                            b.raw(),
                            a_at.as_ptr(),
                            region,
                            *b_at,
                            n,
                            waits,
                            event
                        ))
                    }
                    (Place::Buffer(a, a_at), Place::Image(b, b_at)) => {
                        cl!(clEnqueueCopyBufferToImage(
                            queue,
                            a.raw(),
                            b.raw(),
                            *a_at,
                            b_at.as_ptr(),
                            region,
                            n,
                            waits,
                            event
                        ))
                    }
                    (Place::Svm(_, a), Place::Svm(_, b)) => {
                        cl!(clEnqueueSVMMemcpy(queue, CL_FALSE, *b as _, *a as _, size, n, waits, event))
                    }
                    _ => CL_INVALID_VALUE,
                }
            })
        })
    }

    pub fn fill(&self, to: &Location, pattern: &[u8], order: &Order) -> ClResult<Option<Event>> {
        #[repr(align(128))]
        struct Aligned([u8; 128]);
        let mut aligned = Aligned([0; 128]);
        aligned.0.get_mut(..pattern.len()).ok_or(CL_INVALID_VALUE)?.copy_from_slice(pattern);
        let (queue, size, region) = (self.raw(), to.extent().bytes(), to.extent().region());
        let (value, len) = (aligned.0.as_ptr().cast(), pattern.len());
        // SAFETY: the driver copies the pattern, which is large enough for any colour.
        order.enqueue(|n, waits, event| {
            Ok(unsafe {
                match &to.place {
                    Place::Buffer(buffer, offset) => cl!(clEnqueueFillBuffer(
                        queue,
                        buffer.raw(),
                        value,
                        len,
                        *offset,
                        size,
                        n,
                        waits,
                        event
                    )),
                    Place::Image(image, origin) => cl!(clEnqueueFillImage(
                        queue,
                        image.raw(),
                        value,
                        origin.as_ptr(),
                        region.as_ptr(),
                        n,
                        waits,
                        event
                    )),
                    Place::Svm(_, address) => {
                        cl!(clEnqueueSVMMemFill(queue, *address as _, value, len, size, n, waits, event))
                    }
                }
            })
        })
    }
}

impl Host {
    fn enqueue(
        self,
        order: &Order,
        call: impl FnOnce(u32, *const cl_event, *mut cl_event) -> ClResult<cl_int>,
    ) -> ClResult<Transfer> {
        ensure(order.with_event, CL_INVALID_OPERATION)?;
        let event = order.enqueue(call)?.ok_or(CL_OUT_OF_RESOURCES)?;
        Ok(Transfer { event: event.into(), host: Some(self) })
    }
}

impl std::ops::Deref for Host {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Staged(slot) => slot,
            Self::Heap(bytes) => bytes,
            Self::Received(bytes) => bytes,
        }
    }
}
