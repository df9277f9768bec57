//! Shared virtual memory, and the copies and fills that USM has in common with it.
//!
//! The device's copy of coarse-grained memory is the true one, except where the program has it mapped.
//! Twinned memory is true on both sides, and is made to agree around the commands that reach it.

use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::range_within;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Fill, SlabKind};
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::memory::MIGRATION_FLAGS;
use super::transfer::{self, on_device, place, reach};
use super::{Enqueued, On, event, flags, map};
use crate::host::HostPtr;
use crate::objects::{Context, Device, Job};
use crate::session::callbacks::Callback;
use crate::shadow::{Allocation, Class, Mapping};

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
    context.shadow.with_mappings(&allocation, |list| list.add(Mapping { made_by, ..mapping }));
    Ok(event)
}

pub fn unmap(on: On, address: usize) -> Enqueued {
    check_support(&on)?;
    let (allocation, context) = (holder(&on, address, 0)?, on.context().clone());
    let Some(mapping) = context.shadow.with_mappings(&allocation, |list| list.take(address)) else {
        // Twinned memory needs no record, and drivers let a program unmap what it has not mapped.
        return on.submit(CL_COMMAND_SVM_UNMAP, nothing());
    };
    on.reaches(allocation.clone(), mapping.region.addresses(), false);
    let submitted = on.submit(CL_COMMAND_SVM_UNMAP, map::end(&mapping));
    submitted.inspect_err(|_| context.shadow.with_mappings(&allocation, |list| list.add(mapping)))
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
        (Some(target), _) => transfer::job(&on, false, reach(&on, target, &to, true), from)?,
        (None, Some(source)) => transfer::job(&on, true, reach(&on, source, &from, false), to)?,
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
