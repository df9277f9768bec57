//! Shared virtual memory, and the copies and fills that USM has in common with it.
//!
//! The device's copy of coarse-grained memory is the true one, except where the program has it mapped.
//! Twinned memory is true on both sides, and is made to agree around the commands that reach it.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::range_within;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Fill, Place, SlabKind, place};
use telecl_proto::{ClResult, ensure};

use super::enqueue::{copying, nothing};
use super::memory::MIGRATION_FLAGS;
use super::{Enqueued, On, event, flags, map};
use crate::host::{HostPtr, HostRegion};
use crate::objects::{Context, Device, Job, Traffic};
use crate::session::callbacks::Callback;
use crate::shadow::{Allocation, Class, Mapping, Reach};

/// Beyond this, drivers refuse an alignment.
const LARGEST_ALIGNMENT: u32 = 64 << 10;

pub(super) fn check_alignment(alignment: u32) -> ClResult {
    ensure(alignment.count_ones() <= 1 && alignment <= LARGEST_ALIGNMENT, CL_INVALID_VALUE)
}

pub fn allocate(context: &Context, flags: u64, size: usize, alignment: u32) -> ClResult<usize> {
    let (kind, capability) = match flags & CL_MEM_SVM_FINE_GRAIN_BUFFER {
        0 => (SlabKind::Coarse, CL_DEVICE_SVM_COARSE_GRAIN_BUFFER),
        _ => (SlabKind::Fine, CL_DEVICE_SVM_FINE_GRAIN_BUFFER),
    };
    let has_it = |device: &Arc<Device>| device.number(CL_DEVICE_SVM_CAPABILITIES) & capability != 0;
    ensure(context.devices.iter().all(has_it), CL_INVALID_OPERATION)?;
    let access = flags & !CL_MEM_SVM_FINE_GRAIN_BUFFER;
    ensure(access & !flags::KERNEL_ACCESS == 0 && access.count_ones() <= 1, CL_INVALID_VALUE)?;
    ensure(size > 0 && size as u64 <= context.most(CL_DEVICE_MAX_MEM_ALLOC_SIZE), CL_INVALID_BUFFER_SIZE)?;
    check_alignment(alignment)?;
    context.allocate(Class { kind, ..Class::default() }, size, alignment as usize)
}

pub fn check_support(on: &On) -> ClResult {
    ensure(on.queue.device.number(CL_DEVICE_SVM_CAPABILITIES) != 0, CL_INVALID_OPERATION)
}

/// The allocation that holds all of a range.
fn holder(on: &On, address: usize, size: usize) -> ClResult<Arc<Allocation>> {
    let allocation = on.context().shadow.find(address).ok_or(CL_INVALID_VALUE)?;
    range_within(address, size, allocation.range.end).map(|_| allocation)
}

fn place(address: usize) -> Place {
    Place { memory: Some(place::Memory::Svm(address as u64)), ..Place::default() }
}

/// The allocation of a box of host memory, if a command should use the device's copy of it.
fn on_device(
    context: &Context,
    host: &HostRegion,
    is_gated: impl FnOnce() -> bool,
) -> ClResult<Option<Arc<Allocation>>> {
    let (range, shadow) = (host.addresses(), &context.shadow);
    let Some(allocation) = shadow.find(range.start) else {
        // It may have been freed, even with its slab, or run into an allocation from outside.
        let is_sound = !shadow.is_reserved(range) && (!shadow.has_been_used() || host.exists());
        return ensure(is_sound, CL_INVALID_VALUE).map(|()| None);
    };
    ensure(range.end <= allocation.range.end, CL_INVALID_VALUE)?;
    Ok((allocation.kind().is_twinned() || !shadow.is_writable(&allocation, &range, is_gated()))
        .then_some(allocation))
}

/// The device's copy of a box of host memory, which the command now reaches.
fn reach(on: &On, allocation: Arc<Allocation>, host: &HostRegion, is_written: bool) -> Place {
    on.reaches(allocation, host.addresses(), is_written);
    place_of(host)
}

fn place_of(host: &HostRegion) -> Place {
    let (row_pitch, slice_pitch) = (host.layout().row_pitch() as u64, host.layout().slice_pitch() as u64);
    Place { row_pitch, slice_pitch, ..place(host.addresses().start) }
}

/// A read into host memory, or a write from it. It is a copy on the device if that has the memory.
pub(super) fn transfer(on: &On, is_read: bool, at: Place, host: HostRegion) -> ClResult<Job> {
    Ok(
        match on_device(on.context(), &host, || on.is_gated())?
            .map(|allocation| reach(on, allocation, &host, is_read))
        {
            Some(shared) if is_read => copying(at, shared, host.extent()),
            Some(shared) => copying(shared, at, host.extent()),
            None if is_read => Job::new(Traffic::Read(at, host, None)),
            None => Job::new(Traffic::Write(at, host, None)),
        },
    )
}

/// Whether the host's own copy of a box is the true one.
pub(super) fn is_on_host(context: &Context, host: &HostRegion) -> ClResult<bool> {
    Ok(on_device(context, host, || false)?.is_none_or(|allocation| allocation.kind().is_twinned()))
}

/// Gives a new object its first contents.
pub(super) fn load(context: &Context, to: Place, from: HostRegion) -> ClResult {
    let Some(allocation) = on_device(context, &from, || false)? else {
        return context.load(Job::new(Traffic::Write(to, from, None)));
    };
    let mut reach = Reach::default();
    reach.add(allocation, from.addresses(), false);
    context.load(Job { reach, ..copying(place_of(&from), to, from.extent()) })
}

pub fn map(on: On, is_blocking: bool, flags: u64, address: usize, size: usize) -> Enqueued {
    check_support(&on)?;
    let (allocation, context) = (holder(&on, address, size)?, on.context().clone());
    let region = allocation.shadow(address)?.bytes(size)?;
    let (job, mapping) = map::begin(flags, place(address), region, Some(&allocation), None)?;
    if allocation.kind().is_twinned() {
        return on.submit(CL_COMMAND_SVM_MAP, job.blocking(is_blocking));
    }
    on.reaches(allocation.clone(), address..address + size, false);
    let (event, made_by) = on.submit_watched(CL_COMMAND_SVM_MAP, job.blocking(is_blocking))?;
    context.shadow.with_mappings(&allocation, |list| list.push(Mapping { made_by, ..mapping }));
    Ok(event)
}

pub fn unmap(on: On, address: usize) -> Enqueued {
    check_support(&on)?;
    let (allocation, context) = (holder(&on, address, 0)?, on.context().clone());
    let Some(mapping) = context.shadow.with_mappings(&allocation, |list| map::take(list, address)) else {
        // Twinned memory needs no record, and drivers let a program unmap what it has not mapped.
        return on.submit(CL_COMMAND_SVM_UNMAP, nothing());
    };
    on.reaches(allocation.clone(), mapping.region.addresses(), false);
    let submitted = on.submit(CL_COMMAND_SVM_UNMAP, map::end(&mapping));
    submitted.inspect_err(|_| context.shadow.with_mappings(&allocation, |list| list.push(mapping)))
}

pub fn copy(
    on: On,
    command_type: u32,
    is_blocking: bool,
    to: Option<HostPtr>,
    from: Option<HostPtr>,
    size: usize,
) -> Enqueued {
    let (to, from) = to.zip(from).ok_or(CL_INVALID_VALUE)?;
    ensure(to.address().abs_diff(from.address()) >= size, CL_MEM_COPY_OVERLAP)?;
    if size == 0 {
        return on.submit(command_type, nothing().blocking(is_blocking));
    }
    let (to, from) = (to.bytes(size)?, from.bytes(size)?);
    let (target, source) =
        (on_device(on.context(), &to, || on.is_gated())?, on_device(on.context(), &from, || on.is_gated())?);
    let is_local = [&target, &source].into_iter().flatten().all(|allocation| allocation.kind().is_twinned());
    if is_local && on.is_due() {
        to.copy_from(&from);
        return if on.wants_event {
            on.submit(command_type, nothing().blocking(is_blocking))
        } else {
            Ok(None)
        };
    }
    let job = match (target, source) {
        (Some(target), _) => transfer(&on, false, reach(&on, target, &to, true), from)?,
        (None, Some(source)) => transfer(&on, true, reach(&on, source, &from, false), to)?,
        (None, None) => return on_host(on, command_type, is_blocking, Box::new(move || to.copy_from(&from))),
    };
    on.submit(command_type, job.blocking(is_blocking))
}

/// A command that is done by the client, on the callback thread, when its turn comes.
fn on_host(mut on: On, command_type: u32, is_blocking: bool, work: Callback) -> Enqueued {
    let (queue, wants_event) = (on.queue.clone(), std::mem::replace(&mut on.wants_event, true));
    let turn = on.submit(command_type, nothing())?.ok_or(CL_OUT_OF_RESOURCES)?;
    let done = event::create_user(queue.context.clone())?;
    let signal = done.clone();
    event::set_callback(turn, CL_COMPLETE, move |_, status| {
        if status == CL_COMPLETE {
            work();
        }
        // Fails only in a lost session, which has failed the command already.
        let _ = event::set_user_status(&signal, status);
    })?;
    On::new(queue, Ok(vec![done]), wants_event)?.submit(command_type, nothing().blocking(is_blocking))
}

pub fn fill(on: On, command_type: u32, address: usize, pattern: ClResult<Bytes>, size: usize) -> Enqueued {
    on.reaches(holder(&on, address, size)?, address..address + size, true);
    let pattern = pattern?;
    ensure(address.is_multiple_of(pattern.len()) && size.is_multiple_of(pattern.len()), CL_INVALID_VALUE)?;
    let fill = Fill { to: Some(place(address)), region: Some([size, 1, 1].into()), pattern };
    on.submit(command_type, if size == 0 { nothing() } else { Job::of(Work::Fill(fill)) })
}

/// Migration is a hint about slabs that hold other allocations too, so only its order is kept.
pub fn migrate(on: On, ranges: ClResult<Vec<(usize, usize)>>, flags: u64) -> Enqueued {
    check_support(&on)?;
    ranges?.into_iter().try_for_each(|(address, size)| holder(&on, address, size).map(drop))?;
    ensure(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    on.submit(CL_COMMAND_SVM_MIGRATE_MEM, nothing())
}

/// With a `callback`, freeing is left to that.
pub fn free_later(on: On, addresses: ClResult<Vec<usize>>, callback: Option<Callback>) -> Enqueued {
    check_support(&on)?;
    let (addresses, context) = (addresses?, on.context().clone());
    if let Some(callback) = callback {
        return on_host(on, CL_COMMAND_SVM_FREE, false, callback);
    }
    let free = move || addresses.into_iter().for_each(|address| drop(context.shadow.remove(address, false)));
    on.submit(CL_COMMAND_SVM_FREE, Job { on_success: Some(Box::new(free)), ..nothing() })
}
