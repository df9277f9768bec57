//! Mapping. A map is a read into host memory, and an unmap is a write from it. For a buffer, either is left out where
//! `objects/holders.rs` shows that it is not needed.

use std::ops::Range;
use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::extent::{Layout, range_within};
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::mirror::Digests;
use telecl_proto::v1::{Place, place};
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::image::{Area, pitches};
use super::{EnqueueArgs, Enqueued, flags};
use crate::host::{HostRegion, Tracking};
use crate::objects::{Event, Memory, Operation, Purpose, Site, Submission, run_internally};
use crate::session::Direction;
use crate::shadow::{Allocation, Mapping};

/// The mapped address, and the event if the program asked for one.
pub type Mapped = ClResult<(usize, Option<Arc<Event>>)>;

/// Returns the command that brings a mapping up to date, and the record that its unmapping needs. `under` is the SVM or
/// USM allocation that the region is in, and `buffer` is the object whose bytes the map is to fetch.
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
    // In a merged context SVM has no lasting digests, since each server would need its own.
    let own = || match under {
        _ if !is_written || discards || matches!(place.memory, Some(place::Memory::Image(_))) => None,
        Some(_) => (addresses.len() > INLINE_BYTES).then(|| Digests::new(addresses.len(), None)),
        None => buffer?.digests_for(addresses.len()),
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

/// The bytes of a buffer that a mapping covers.
fn range_of(place: &Place, region: &HostRegion) -> Range<usize> {
    let start = place.origin.map_or(0, |origin| origin.x as usize);
    start..start + region.extent().bytes()
}

/// Whether a command moves no bytes and would complete at once, with no event to show for it.
fn is_needless(args: &EnqueueArgs, submission: &Submission) -> bool {
    let session = &args.queue.site.session;
    submission.operation.is_marker()
        && !args.wants_event
        && args.is_due()
        && !session.is_synchronous
        && !session.is_lost()
}

/// Finishes a map that has fetched nothing, once the commands before it have completed.
fn complete_on_host(buffer: &Arc<Memory>, site: &Site, mapping: &mut Mapping, is_blocking: bool) -> ClResult {
    let Mapping { place, region, is_written, tracking, .. } = mapping;
    let (holders, range) = buffer.holders(range_of(place, region));
    if is_blocking && !holders.is_on_host(&range) {
        // Another thread has enqueued a write meanwhile, which may have run first.
        let read = Submission::new(Operation::Read(*place, region.clone(), None));
        return run_internally(&buffer.context, site, Submission { memory: vec![buffer.clone()], ..read });
    }
    // Many programs change their own memory without mapping it, so that is always sent whole.
    if *is_written
        && buffer.host.is_none()
        && holders.is_on_server_too(&range)
        && let Some(digests) = buffer.digests_for(range.len())
    {
        digests.record_from(0, region.raw_bytes(0..range.len()));
        *tracking = Some(Tracking { digests, offset: 0, mirror: None, is_stale: false });
    }
    Ok(())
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
    let (address, site) = (region.addresses().start, args.queue.site.clone());
    // The client has no copy of device USM, so a buffer over it cannot be mapped.
    memory.allocation.iter().try_for_each(|under| under.shadow(address).map(drop))?;
    let (holders, range) = memory.holders(range_of(&place, &region));
    let discards = flags == CL_MAP_WRITE_INVALIDATE_REGION;
    // A map that has to wait may run after a write that is enqueued later. Only a blocking one can make up for that.
    let is_on_host = !discards
        && memory.is_buffer()
        && (args.is_due() || (is_blocking && !args.is_gated()))
        // This is asked last, since a native kernel counts as writing only just before it ends.
        && holders.is_on_host(&range);
    let fetched = Some(&**memory).filter(|_| !is_on_host);
    let (submission, mut mapping) = begin(flags, place, region, memory.allocation.as_deref(), fetched)?;
    if flags & CL_MAP_READ != 0 {
        flags::check_host_access(memory, true)?;
    }
    if flags & (CL_MAP_WRITE | CL_MAP_WRITE_INVALIDATE_REGION) != 0 {
        flags::check_host_access(memory, false)?;
    }
    let mut submission = if is_on_host { nothing() } else { submission }.blocking(is_blocking);
    if memory.is_buffer()
        && !is_on_host
        && let Some(version) = args.queue.begin_fetch(memory)
    {
        let (buffer, own_range) = (Arc::downgrade(memory), range_of(&place, &mapping.region));
        submission.on_success = Some(Box::new(move || {
            if let Some(buffer) = buffer.upgrade() {
                let (holders, range) = buffer.holders(own_range);
                holders.end_fetch(range, version);
            }
        }));
    }
    let (event, made_by) = if memory.allocation.is_some() {
        args.submit_watched(command_type, submission)?
    } else if is_needless(&args, &submission) {
        submission.on_success.into_iter().for_each(|note| note());
        (None, None)
    } else {
        (args.submit(command_type, submission)?, None)
    };
    if is_on_host {
        complete_on_host(memory, &site, &mut mapping, is_blocking)?;
    }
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
    let (start, level) = image.level(area.level)?;
    let (row_pitch, slice_pitch) = pitches(image.kind, level);
    report(row_pitch, slice_pitch)?;
    let layout = Layout::new(extent, level.row_pitch(), level.slice_pitch())?;
    let region =
        area.image.view()?.region(start + level.offset_of(area.origin.unwrap_or_default())?, layout)?;
    map(args, CL_COMMAND_MAP_IMAGE, &area.image, is_blocking, flags, place, region)
}

pub fn unmap(args: EnqueueArgs, memory: Arc<Memory>, address: usize) -> Enqueued {
    ensure(memory.is_buffer() || memory.image().is_ok(), CL_INVALID_MEM_OBJECT)?;
    args.uses(&memory)?;
    let mapping = memory.mappings.lock().take(address).ok_or(CL_INVALID_VALUE)?;
    let (holders, range) = memory.holders(range_of(&mapping.place, &mapping.region));
    let session = &args.queue.site.session;
    let must_wait = || args.is_gated() || memory.context.may_others_fill(session, &mapping.region);
    let has_final_bytes = || session.write_direction(&mapping.region, must_wait()) == Direction::Write;
    let stays_on_host =
        mapping.is_written && memory.is_buffer() && has_final_bytes() && holders.keep_on_host(range);
    let purpose = if memory.is_buffer() { Purpose::Unmap } else { Purpose::Ordinary };
    let submission = if stays_on_host { nothing() } else { Submission { purpose, ..end(&mapping) } };
    let submitted = if memory.allocation.is_none() && is_needless(&args, &submission) {
        Ok((None, None))
    } else if memory.host.is_some() {
        args.submit_watched(CL_COMMAND_UNMAP_MEM_OBJECT, submission)
    } else {
        args.submit(CL_COMMAND_UNMAP_MEM_OBJECT, submission).map(|event| (event, None))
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
