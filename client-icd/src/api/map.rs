//! Mapping. A map is a read into host memory, and an unmap is a write from it.

use std::sync::Arc;

use opencl_sys::*;
use parking_lot::Mutex;
use telecl_proto::extent::{Layout, range_within};
use telecl_proto::v1::Place;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::image::{Area, pitches};
use super::{Enqueued, On, flags};
use crate::host::{HostRegion, Mapping};
use crate::objects::{Event, Job, Memory, Traffic};

/// The mapped address, and the event if the program asked for one.
pub type Mapped = ClResult<(usize, Option<Arc<Event>>)>;

/// The job that brings a mapping up to date, and the record that its unmapping needs.
pub(super) fn begin(flags: u64, place: Place, region: HostRegion) -> ClResult<(Job, Mapping)> {
    let discards = flags == CL_MAP_WRITE_INVALIDATE_REGION;
    ensure(discards || flags & !(CL_MAP_READ | CL_MAP_WRITE) == 0, CL_INVALID_VALUE)?;
    let job = if discards { nothing() } else { Job::new(Traffic::Read(place, region.clone())) };
    Ok((job, Mapping { place, region, is_written: flags != CL_MAP_READ }))
}

fn take(mappings: &Mutex<Vec<Mapping>>, address: usize) -> Option<Mapping> {
    let mut list = mappings.lock();
    let index = list.iter().rposition(|mapping| mapping.region.addresses().start == address)?;
    Some(list.remove(index))
}

/// Takes the latest mapping at `address` out of the list, and puts it back if `submit` fails.
pub(super) fn end(
    mappings: &Mutex<Vec<Mapping>>,
    address: usize,
    submit: impl FnOnce(Job) -> Enqueued,
) -> Enqueued {
    let mapping = take(mappings, address).ok_or(CL_INVALID_VALUE)?;
    let job = if mapping.is_written {
        Job::new(Traffic::Write(mapping.place, mapping.region.clone()))
    } else {
        nothing()
    };
    submit(job).inspect_err(|_| mappings.lock().push(mapping))
}

fn map(
    on: On,
    command_type: u32,
    memory: &Arc<Memory>,
    is_blocking: bool,
    flags: u64,
    place: Place,
    region: HostRegion,
) -> Mapped {
    let address = region.addresses().start;
    let (job, mapping) = begin(flags, place, region)?;
    if flags & CL_MAP_READ != 0 {
        flags::check_host_access(memory, true)?;
    }
    if flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0 {
        flags::check_host_access(memory, false)?;
    }
    let event = on.submit(command_type, job.blocking(is_blocking))?;
    if let Some(allocation) = memory.context.shadow.find(address) {
        allocation.mappings.lock().push(mapping.clone());
    }
    memory.mappings.lock().push(mapping);
    Ok((address, event))
}

pub fn buffer(
    on: On,
    buffer: Arc<Memory>,
    is_blocking: bool,
    flags: u64,
    offset: usize,
    size: usize,
) -> Mapped {
    on.check_buffer(&buffer)?;
    range_within(offset, size, buffer.size)?;
    let region = buffer.view()?.advance(offset)?.bytes(size)?;
    map(on, CL_COMMAND_MAP_BUFFER, &buffer, is_blocking, flags, buffer.place([offset, 0, 0]), region)
}

/// `report` takes the row and slice pitch, and fails if the program left no room for one that it needs.
pub fn image(
    on: On,
    area: Area,
    is_blocking: bool,
    flags: u64,
    report: impl FnOnce(usize, usize) -> ClResult,
) -> Mapped {
    let (place, extent) = area.check(&on)?;
    let image = area.image.image()?;
    let (row_pitch, slice_pitch) = pitches(image);
    report(row_pitch, slice_pitch)?;
    let layout = Layout::new(extent, image.layout.row_pitch(), image.layout.slice_pitch())?;
    let region =
        area.image.view()?.region(image.layout.offset_of(area.origin.unwrap_or_default())?, layout)?;
    map(on, CL_COMMAND_MAP_IMAGE, &area.image, is_blocking, flags, place, region)
}

pub fn unmap(on: On, memory: Arc<Memory>, address: usize) -> Enqueued {
    ensure(memory.is_buffer() || memory.image().is_ok(), CL_INVALID_MEM_OBJECT)?;
    on.uses(&memory)?;
    let event = end(&memory.mappings, address, |job| on.submit(CL_COMMAND_UNMAP_MEM_OBJECT, job))?;
    if let Some(allocation) = memory.context.shadow.find(address) {
        take(&allocation.mappings, address);
    }
    Ok(event)
}
