//! Reads and writes between the device's memory and the worker's.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;

use opencl_sys::*;
use telecl_proto::extent::Layout;
use telecl_proto::{ClResult, ensure};

use super::event::{Event, EventArgs};
use super::host_memory::HostMemory;
use super::location::{Location, Place, rectangle};
use super::pool_pins::PinUse;
use super::queue::Queue;

/// A transfer that the driver may still be working on. If it is dropped before [`Self::reclaim`] has succeeded, its
/// memory is leaked, since the driver may still use it.
pub struct Transfer {
    pub event: Rc<Event>,
    memory: Option<HostMemory>,
    _pin: Option<PinUse>,
}

impl Transfer {
    pub fn read(
        queue: &Queue,
        from: &Location,
        mut to: HostMemory,
        args: EventArgs<Event>,
    ) -> ClResult<Self> {
        let has_room = from.extent().bytes() <= to.bytes().len();
        let host = to.target().filter(|_| has_room).ok_or(CL_INVALID_VALUE)?.cast();
        // SAFETY: `host` has room for the packed region, and the `Transfer` keeps it until the command has finished.
        Self::new(queue, to, args, || unsafe {
            read_to(queue, from, host, Layout::packed(from.extent()), args)
        })
    }

    pub fn write(queue: &Queue, to: &Location, from: HostMemory, args: EventArgs<Event>) -> ClResult<Self> {
        ensure(to.extent().bytes() <= from.bytes().len(), CL_INVALID_VALUE)?;
        let host = from.source().cast_mut().cast();
        // SAFETY: `host` holds the packed region, and the `Transfer` keeps it until the command has finished.
        Self::new(queue, from, args, || unsafe {
            write_from(queue, to, host, Layout::packed(to.extent()), args)
        })
    }

    /// Writes these runs of a linear location. Their bytes follow each other in `from`.
    pub fn write_runs(
        queue: &Queue,
        to: &Location,
        runs: &[Range<usize>],
        from: HostMemory,
        args: EventArgs<Event>,
    ) -> ClResult<Self> {
        let parts =
            runs.iter().map(|run| to.part(to.extent().slice(run.clone())?)).collect::<ClResult<Vec<_>>>()?;
        if let [only] = &parts[..] {
            return Self::write(queue, only, from, args);
        }
        ensure(runs.iter().map(Range::len).sum::<usize>() <= from.bytes().len(), CL_INVALID_VALUE)?;
        let _pin = pin(queue, &from);
        // After a failure halfway, the driver may still be reading the memory, so it is then leaked.
        let from = ManuallyDrop::new(from);
        let (mut host, mut wait_list) = (from.source().cast_mut(), args.wait_list.to_vec());
        for part in parts {
            // SAFETY: `host` holds this run, and the `Transfer` finishes only after all of the runs have.
            let event =
                unsafe { write_from(queue, &part, host.cast(), Layout::packed(part.extent()), args) }?;
            wait_list.extend(event.map(Rc::new));
            host = host.wrapping_add(part.extent().bytes());
        }
        let event = queue
            .marker(EventArgs { wait_list: &wait_list, with_event: true })?
            .ok_or(CL_OUT_OF_RESOURCES)?;
        Ok(Self { event: event.into(), memory: Some(ManuallyDrop::into_inner(from)), _pin })
    }

    /// Gives `memory` to the command that `enqueue` makes.
    fn new(
        queue: &Queue,
        memory: HostMemory,
        args: EventArgs<Event>,
        enqueue: impl FnOnce() -> ClResult<Option<Event>>,
    ) -> ClResult<Self> {
        ensure(args.with_event, CL_INVALID_OPERATION)?;
        let _pin = pin(queue, &memory);
        Ok(Self { event: enqueue()?.ok_or(CL_OUT_OF_RESOURCES)?.into(), memory: Some(memory), _pin })
    }

    /// Takes the memory back, if the command has finished.
    pub fn reclaim(&mut self) -> Option<HostMemory> {
        self.memory.take_if(|_| self.event.status() <= CL_COMPLETE)
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        std::mem::forget(self.memory.take());
    }
}

fn pin(queue: &Queue, memory: &HostMemory) -> Option<PinUse> {
    if let HostMemory::Staged(slot) = memory { PinUse::new(queue, &slot.pool) } else { None }
}

/// Writes the function for one direction. The driver's calls for the two directions take the same arguments.
macro_rules! host_transfer {
    ($name:ident, $linear:ident, $rectangle:ident, $image:ident, $target_and_source:expr) => {
        /// # Safety
        /// `host` is a region with `layout`, which has the location's extent. It lasts until the command has finished.
        pub(super) unsafe fn $name(
            queue: &Queue,
            at: &Location,
            host: *mut c_void,
            layout: Layout,
            args: EventArgs<Event>,
        ) -> ClResult<Option<Event>> {
            let (on, size, region) = (queue.raw(), at.extent().bytes(), at.extent().region());
            let (corner, region) = ([0usize; 3], region.as_ptr());
            let (row, slice) =
                if layout.is_contiguous() { (0, 0) } else { (layout.row_pitch(), layout.slice_pitch()) };
            let contiguous = at.layout.is_contiguous() && layout.is_contiguous();
            args.enqueue(|n, waits, event| match &at.place {
                // SAFETY: the caller promises `size` bytes at `host`.
                Place::Buffer(buffer, offset) if contiguous => Ok(unsafe {
                    cl!($linear(on, buffer.raw(), CL_FALSE, *offset, size, host, n, waits, event))
                }),
                Place::Buffer(buffer, offset) => {
                    let (origin, own_row, own_slice) = rectangle(at.layout, *offset, queue.device.quirks);
                    let (buffer, origin, corner) = (buffer.raw(), origin.as_ptr(), corner.as_ptr());
                    // SAFETY: the caller promises the region at `host`. Origins and regions are three numbers.
                    Ok(unsafe {
                        cl!($rectangle(
                            on, buffer, CL_FALSE, origin, corner, region, own_row, own_slice, row, slice,
                            host, n, waits, event
                        ))
                    })
                }
                Place::Image(image, origin) => {
                    let slice = match image.kind {
                        CL_MEM_OBJECT_IMAGE1D_ARRAY => row,
                        CL_MEM_OBJECT_IMAGE2D_ARRAY | CL_MEM_OBJECT_IMAGE3D => slice,
                        _ => 0,
                    };
                    let (image, origin) = (image.raw(), origin.as_ptr());
                    // SAFETY: the caller promises the region at `host`. Origins and regions are three numbers.
                    Ok(unsafe {
                        cl!($image(on, image, CL_FALSE, origin, region, row, slice, host, n, waits, event))
                    })
                }
                Place::Svm(slab, address) if contiguous => {
                    let (target, source) = $target_and_source(*address as *mut c_void, host);
                    // SAFETY: the caller promises `size` bytes at `host`, and the location lies inside its slab.
                    Ok(unsafe { slab.copier()?(on, CL_FALSE, target, source, size, n, waits, event) })
                }
                Place::Svm(..) | Place::Window(..) => Ok(CL_INVALID_VALUE),
            })
        }
    };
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
