//! Mapping. A map is a read into host memory, and an unmap is a write from it.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::{Layout, range_within};
use telecl_proto::v1::{Place, place};
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::image::{Area, pitches};
use super::{EnqueueArgs, Enqueued, flags};
use crate::host::{HostRegion, Tracking};
use crate::objects::{Event, Memory, Operation, Submission};
use crate::shadow::{Allocation, Mapping};

/// The mapped address, and the event if the program asked for one.
pub type Mapped = ClResult<(usize, Option<Arc<Event>>)>;

/// Returns the command that brings a mapping up to date, and the record that its unmapping needs. `under` is the SVM or
/// USM allocation that the region is in, and `buffer` is the object that is being mapped.
pub(super) fn begin(
    flags: u64,
    place: Place,
    region: HostRegion,
    under: Option<&Allocation>,
    buffer: Option<&Memory>,
) -> ClResult<(Submission, Mapping)> {
    let discards = flags == CL_MAP_WRITE_INVALIDATE_REGION;
    ensure(discards || flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0, CL_INVALID_VALUE)?;
    // Memory that has a twin is brought up to date whenever a command finishes, so mapping it moves no bytes.
    let moves = !under.is_some_and(|under| under.kind().is_twinned());
    let (addresses, is_written) = (region.addresses(), moves && flags != CL_MAP_READ);
    let tracking = match under {
        _ if matches!(place.memory, Some(place::Memory::Image(_))) => {
            under.inspect(|under| under.forget(&addresses));
            None
        }
        Some(under) => {
            under.tracking(addresses.start).map(|tracking| Tracking { is_stale: discards, ..tracking })
        }
        None => None,
    };
    let own = || {
        buffer
            .filter(|buffer| buffer.is_buffer() && under.is_none() && is_written && !discards)?
            .digests_for(addresses.len())
    };
    let tracking =
        tracking.or_else(|| Some(Tracking { digests: own()?, offset: 0, mirror: None, is_stale: false }));
    let submission = if moves && !discards {
        Submission::new(Operation::Read(place, region.clone(), tracking.clone()))
    } else {
        nothing()
    };
    Ok((submission, Mapping { place, region, is_written, made_by: None, ended_by: Arc::default(), tracking }))
}

/// The command that ends a mapping.
pub(super) fn end(mapping: &Mapping) -> Submission {
    let Mapping { place, region, is_written, tracking, .. } = mapping.clone();
    if is_written { Submission::new(Operation::Write(place, region, tracking)) } else { nothing() }
}

fn map(
    args: EnqueueArgs,
    command_type: u32,
    memory: &Arc<Memory>,
    is_blocking: bool,
    flags: u64,
    place: Place,
    region: HostRegion,
) -> Mapped {
    let address = region.addresses().start;
    // The client has no copy of device USM, so a buffer over it cannot be mapped.
    memory.allocation.iter().try_for_each(|under| under.shadow(address).map(drop))?;
    let (submission, mapping) = begin(flags, place, region, memory.allocation.as_deref(), Some(memory))?;
    if flags & CL_MAP_READ != 0 {
        flags::check_host_access(memory, true)?;
    }
    if flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0 {
        flags::check_host_access(memory, false)?;
    }
    // A map that has to wait may run after a write that is enqueued later, so it always fetches its bytes.
    let is_current =
        flags == CL_MAP_READ && memory.is_buffer() && memory.is_current_on_host() && args.is_due();
    let submission = if is_current { nothing() } else { submission }.blocking(is_blocking);
    let (event, made_by) = if memory.allocation.is_some() {
        args.submit_watched(command_type, submission)?
    } else {
        (args.submit(command_type, submission)?, None)
    };
    if let Some(under) = &memory.allocation {
        memory.context.shadow.with_mappings(under, |list| list.add(Mapping { made_by, ..mapping.clone() }));
    }
    memory.mappings.lock().add(mapping);
    Ok((address, event))
}

pub fn buffer(
    args: EnqueueArgs,
    buffer: Arc<Memory>,
    is_blocking: bool,
    flags: u64,
    offset: usize,
    size: usize,
) -> Mapped {
    args.check_buffer(&buffer)?;
    range_within(offset, size, buffer.size)?;
    let region = buffer.view()?.advance(offset)?.bytes(size)?;
    map(args, CL_COMMAND_MAP_BUFFER, &buffer, is_blocking, flags, buffer.place([offset, 0, 0]), region)
}

/// `report` takes the row and slice pitch, and fails if the program left no room for one that it needs.
pub fn image(
    args: EnqueueArgs,
    area: Area,
    is_blocking: bool,
    flags: u64,
    report: impl FnOnce(usize, usize) -> ClResult,
) -> Mapped {
    let (place, extent) = area.check(&args)?;
    let image = area.image.image()?;
    let (row_pitch, slice_pitch) = pitches(image);
    report(row_pitch, slice_pitch)?;
    let layout = Layout::new(extent, image.layout.row_pitch(), image.layout.slice_pitch())?;
    let region =
        area.image.view()?.region(image.layout.offset_of(area.origin.unwrap_or_default())?, layout)?;
    map(args, CL_COMMAND_MAP_IMAGE, &area.image, is_blocking, flags, place, region)
}

pub fn unmap(args: EnqueueArgs, memory: Arc<Memory>, address: usize) -> Enqueued {
    ensure(memory.is_buffer() || memory.image().is_ok(), CL_INVALID_MEM_OBJECT)?;
    args.uses(&memory)?;
    let mapping = memory.mappings.lock().take(address).ok_or(CL_INVALID_VALUE)?;
    let submitted = if memory.host.is_some() {
        args.submit_watched(CL_COMMAND_UNMAP_MEM_OBJECT, end(&mapping))
    } else {
        args.submit(CL_COMMAND_UNMAP_MEM_OBJECT, end(&mapping)).map(|event| (event, None))
    };
    let (event, unmap) = submitted.inspect_err(|_| memory.mappings.lock().add(mapping.clone()))?;
    match (unmap, &memory.allocation) {
        (Some(unmap), Some(under)) => {
            mapping.ended_by.get_or_init(|| unmap);
            memory.context.shadow.with_mappings(under, |list| list.take(address));
        }
        (Some(unmap), None) => memory.note_unmap(unmap),
        (None, _) => {}
    }
    Ok(event)
}
