//! The commands that move bytes, and the worker's memory that they use.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::Layout;
use telecl_proto::{ClResult, ensure};

use super::api::functions;
use super::location::{Location, Place};
use super::pin::PinUse;
use super::{Event, Order, Queue, Slab, Slot};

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
    _pin: Option<PinUse>,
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

/// Writes the method for one direction. The driver's calls for the two take the same arguments.
macro_rules! host_transfer {
    ($name:ident, $linear:ident, $rectangle:ident, $image:ident, $target_and_source:expr) => {
        /// # Safety
        /// `host` is a box with `layout`, which has the location's extent, and it lasts until the command ends.
        unsafe fn $name(
            &self,
            at: &Location,
            host: *mut c_void,
            layout: Layout,
            order: &Order,
        ) -> ClResult<Option<Event>> {
            let (queue, size, region) = (self.raw(), at.extent().bytes(), at.extent().region());
            let (corner, region) = ([0usize; 3], region.as_ptr());
            let (row, slice) =
                if layout.is_contiguous() { (0, 0) } else { (layout.row_pitch(), layout.slice_pitch()) };
            let contiguous = at.layout.is_contiguous() && layout.is_contiguous();
            // SAFETY: by the caller's promise, and every origin and region is three numbers.
            order.enqueue(|n, waits, event| unsafe {
                Ok(match &at.place {
                    Place::Buffer(buffer, offset) if contiguous => {
                        cl!($linear(queue, buffer.raw(), CL_FALSE, *offset, size, host, n, waits, event))
                    }
                    Place::Buffer(buffer, offset) => {
                        let (origin, own_row, own_slice) = at.rectangle(*offset, self.device.quirks);
                        let (buffer, origin, corner) = (buffer.raw(), origin.as_ptr(), corner.as_ptr());
                        cl!($rectangle(
                            queue, buffer, CL_FALSE, origin, corner, region, own_row, own_slice, row, slice,
                            host, n, waits, event
                        ))
                    }
                    Place::Image(image, origin) => {
                        let slice = match image.kind {
                            CL_MEM_OBJECT_IMAGE1D_ARRAY => row,
                            CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => slice,
                            _ => 0,
                        };
                        let (image, origin) = (image.raw(), origin.as_ptr());
                        cl!($image(queue, image, CL_FALSE, origin, region, row, slice, host, n, waits, event))
                    }
                    Place::Svm(slab, address) if contiguous => {
                        let (target, source) = $target_and_source(*address as *mut c_void, host);
                        slab.copier()?(queue, CL_FALSE, target, source, size, n, waits, event)
                    }
                    Place::Svm(..) | Place::Window(..) => CL_INVALID_VALUE,
                })
            })
        }
    };
}

impl Queue {
    pub fn read(&self, from: &Location, mut host: Host, order: &Order) -> ClResult<Transfer> {
        let room: &mut [u8] = match &mut host {
            Host::Staged(slot) => slot,
            Host::Heap(bytes) => bytes,
            Host::Received(_) => &mut [],
        };
        let to = room.get_mut(..from.extent().bytes()).ok_or(CL_INVALID_VALUE)?.as_mut_ptr().cast();
        // SAFETY: `to` has room for the packed box, and the `Transfer` keeps it until the command ends.
        host.lend(self, order, || unsafe { self.read_to(from, to, Layout::packed(from.extent()), order) })
    }

    pub fn write(&self, to: &Location, host: Host, order: &Order) -> ClResult<Transfer> {
        let from = host.get(..to.extent().bytes()).ok_or(CL_INVALID_VALUE)?.as_ptr().cast_mut().cast();
        // SAFETY: `from` holds the packed box, and the `Transfer` keeps it until the command ends.
        host.lend(self, order, || unsafe { self.write_from(to, from, Layout::packed(to.extent()), order) })
    }

    /// Writes these runs of a linear location, whose bytes are packed in `host`.
    pub fn write_runs(
        &self,
        to: &Location,
        runs: &[Range<usize>],
        host: Host,
        order: &Order,
    ) -> ClResult<Transfer> {
        let parts =
            runs.iter().map(|run| to.part(to.extent().slice(run.clone())?)).collect::<ClResult<Vec<_>>>()?;
        if let [only] = &parts[..] {
            return self.write(only, host, order);
        }
        ensure(runs.iter().map(Range::len).sum::<usize>() <= host.len(), CL_INVALID_VALUE)?;
        let _pin = host.pin(self);
        // After a failure halfway, the driver may still be reading it.
        let host = ManuallyDrop::new(host);
        let (mut from, mut events) = (host.as_ptr().cast_mut(), Vec::new());
        for part in parts {
            // SAFETY: `from` holds this run, and the `Transfer` ends only after all of them.
            let event = unsafe { self.write_from(&part, from.cast(), Layout::packed(part.extent()), order) }?;
            events.extend(event.map(Rc::new));
            from = from.wrapping_add(part.extent().bytes());
        }
        let event = self.marker(&order.after(events))?.ok_or(CL_OUT_OF_RESOURCES)?;
        Ok(Transfer { event: event.into(), host: Some(ManuallyDrop::into_inner(host)), _pin })
    }

    host_transfer!(read_to, clEnqueueReadBuffer, clEnqueueReadBufferRect, clEnqueueReadImage, |svm, host| (
        host, svm
    ));
    host_transfer!(
        write_from,
        clEnqueueWriteBuffer,
        clEnqueueWriteBufferRect,
        clEnqueueWriteImage,
        |svm, host| (svm, host)
    );

    pub fn copy(&self, from: &Location, to: &Location, order: &Order) -> ClResult<Option<Event>> {
        let (queue, size, region) = (self.raw(), from.extent().bytes(), from.extent().region());
        ensure(to.extent().region() == region, CL_INVALID_VALUE)?;
        ensure(to.extent().bytes() == size, CL_IMAGE_FORMAT_MISMATCH)?;
        // To the driver, shared virtual memory is the host's side of a transfer.
        match (&from.place, &to.place) {
            (_, Place::Window(window, offset)) => {
                // SAFETY: the box is inside a window, which is never unmapped.
                return unsafe { self.read_to(from, (window.address + offset) as _, to.layout, order) };
            }
            (Place::Window(window, offset), _) => {
                // SAFETY: as above.
                return unsafe { self.write_from(to, (window.address + offset) as _, from.layout, order) };
            }
            // Only USM's own call takes USM on either side.
            (_, Place::Svm(slab, address)) if !(slab.kind.is_unified() && from.is_in_slab()) => {
                // SAFETY: the box is inside a slab, which the command's work keeps until it ends.
                return unsafe { self.read_to(from, *address as _, to.layout, order) };
            }
            (Place::Svm(_, address), _) => {
                // SAFETY: as above.
                return unsafe { self.write_from(to, *address as _, from.layout, order) };
            }
            _ => {}
        }
        let (contiguous, region) =
            (from.layout.is_contiguous() && to.layout.is_contiguous(), region.as_ptr());
        order.enqueue(|n, waits, event| {
            // SAFETY: every origin and region is three numbers, and both locations hold `size` bytes.
            Ok(unsafe {
                match (&from.place, &to.place) {
                    (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) if contiguous => {
                        cl!(clEnqueueCopyBuffer(queue, a.raw(), b.raw(), *a_at, *b_at, size, n, waits, event))
                    }
                    (Place::Buffer(a, a_at), Place::Buffer(b, b_at)) => {
                        let ((a_at, a_row, a_slice), (b_at, b_row, b_slice)) = (
                            from.rectangle(*a_at, self.device.quirks),
                            to.rectangle(*b_at, self.device.quirks),
                        );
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

                    _ => CL_INVALID_VALUE,
                }
            })
        })
    }
}

type Copier = unsafe extern "C" fn(
    cl_command_queue,
    cl_bool,
    *mut c_void,
    *const c_void,
    usize,
    cl_uint,
    *const cl_event,
    *mut cl_event,
) -> cl_int;

impl Slab {
    fn copier(&self) -> ClResult<Copier> {
        if self.kind.is_unified() {
            return self.context().function(|all| all.copy);
        }
        functions().and_then(|table| table.clEnqueueSVMMemcpy).ok_or(CL_INVALID_OPERATION)
    }
}

impl Host {
    /// Gives this memory to the command that `enqueue` makes.
    fn lend(
        self,
        queue: &Queue,
        order: &Order,
        enqueue: impl FnOnce() -> ClResult<Option<Event>>,
    ) -> ClResult<Transfer> {
        ensure(order.with_event, CL_INVALID_OPERATION)?;
        let _pin = self.pin(queue);
        Ok(Transfer { event: enqueue()?.ok_or(CL_OUT_OF_RESOURCES)?.into(), host: Some(self), _pin })
    }

    fn pin(&self, queue: &Queue) -> Option<PinUse> {
        if let Self::Staged(slot) = self { PinUse::new(queue, slot.pool) } else { None }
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
