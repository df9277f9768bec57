//! Where the host side of a read or a write really is: in the program's memory, or in SVM on the device.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::v1::{Place, place};
use telecl_proto::{ClResult, ensure};

use super::EnqueueArgs;
use super::enqueue::copying;
use crate::host::HostRegion;
use crate::objects::{Context, Memory, Operation, Submission, give_contents};
use crate::shadow::{Allocation, Reach};

pub(super) fn place(address: usize) -> Place {
    Place { memory: Some(place::Memory::Svm(address as u64)), ..Place::default() }
}

/// Returns the allocation that a region of host memory is in, if it is SVM or USM.
pub(super) fn allocation_of(context: &Context, host: &HostRegion) -> ClResult<Option<Arc<Allocation>>> {
    let (range, shadow) = (host.addresses(), &context.shadow);
    let Some(allocation) = shadow.find(range.start) else {
        // The region may be SVM that has been freed, perhaps with its whole slab, or it may run into an allocation
        // from outside.
        let is_sound = !shadow.is_reserved(range) && (!shadow.has_been_used() || host.exists());
        return ensure(is_sound, CL_INVALID_VALUE).map(|()| None);
    };
    ensure(range.end <= allocation.range.end, CL_INVALID_VALUE).map(|()| Some(allocation))
}

/// Returns the allocation of a region of host memory, if a command should use the device's copy of it. The host's
/// copy is used where the region is mapped. A mapping for reading is enough unless the command `needs_writing`,
/// because NVIDIA's driver cannot write to a buffer from unmapped SVM.
pub(super) fn on_device(
    context: &Context,
    host: &HostRegion,
    needs_writing: bool,
    is_gated: impl FnOnce() -> bool,
) -> ClResult<Option<Arc<Allocation>>> {
    Ok(allocation_of(context, host)?.filter(|allocation| {
        allocation.kind().is_twinned()
            || !context.shadow.is_mapped(allocation, &host.addresses(), needs_writing, is_gated())
    }))
}

/// Notes that the command reaches a region of SVM or USM, and returns the place of the device's copy of it.
fn reach(args: &EnqueueArgs, allocation: Arc<Allocation>, host: &HostRegion, is_written: bool) -> Place {
    args.reaches(allocation, host.addresses(), is_written);
    place_of(host)
}

pub(super) fn place_of(host: &HostRegion) -> Place {
    let (row_pitch, slice_pitch) = (host.layout().row_pitch() as u64, host.layout().slice_pitch() as u64);
    Place { row_pitch, slice_pitch, ..place(host.addresses().start) }
}

/// Makes the command for a read into host memory or a write from it. If the device has the valid copy of that memory, the
/// command is a copy on the device.
pub(super) fn submission(
    args: &EnqueueArgs,
    is_read: bool,
    at: Place,
    host: HostRegion,
) -> ClResult<Submission> {
    Ok(
        match on_device(args.context(), &host, is_read, || args.is_gated())?
            .map(|allocation| reach(args, allocation, &host, is_read))
        {
            Some(shared) if is_read => copying(at, shared, host.extent()),
            Some(shared) => copying(shared, at, host.extent()),
            None if is_read => Submission::new(Operation::Read(at, host, None)),
            None => Submission::new(Operation::Write(at, host, None)),
        },
    )
}

/// Whether the host's own copy of a region is valid.
pub(super) fn is_on_host(context: &Context, host: &HostRegion) -> ClResult<bool> {
    Ok(on_device(context, host, false, || false)?.is_none_or(|allocation| allocation.kind().is_twinned()))
}

/// Gives a new object its first contents.
pub(super) fn load(object: &Arc<Memory>, from: HostRegion) -> ClResult {
    let (to, site) = (object.place([0; 3]), object.context.any_site());
    let allocation = on_device(&object.context, &from, false, || false)?;
    match allocation {
        None if object.keep_first_contents(&from)? => Ok(()),
        None => give_contents(object, site, Submission::new(Operation::Write(to, from, None))),
        Some(allocation) => {
            let mut reach = Reach::default();
            reach.add(allocation, from.addresses(), false);
            give_contents(object, site, Submission { reach, ..copying(place_of(&from), to, from.extent()) })
        }
    }
}
