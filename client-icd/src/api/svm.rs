//! Shared virtual memory, and the copies and fills that USM has in common with it.
//!
//! For coarse-grained memory, the device's copy is the valid one, except where the program has the memory mapped.
//! Memory that has a twin (fine-grained SVM, and host and shared USM) is valid on both sides, and changes are
//! exchanged before and after each command that can reach it.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::range_within;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Fill, SlabKind};
use telecl_proto::{ClResult, ensure};

use super::enqueue::{copying, nothing};
use super::memory::MIGRATION_FLAGS;
use super::transfer::{allocation_of, on_device, place, place_of};
use super::{EnqueueArgs, Enqueued, event, flags, map};
use crate::host::{HostPtr, HostRegion};
use crate::merge::Planner;
use crate::objects::{Context, Device, Operation, Purpose, Queue, Step, Submission, run_internally};
use crate::session::callbacks::Callback;
use crate::shadow::{Allocation, Class, Mapping, Reach, cover};

/// Drivers refuse an alignment that is larger than this.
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
    super::size::check(context, size, context.largest(CL_DEVICE_MAX_MEM_ALLOC_SIZE))?;
    check_alignment(alignment)?;
    context.allocate(Class { kind, ..Class::default() }, size, alignment as usize, flags == CL_MEM_READ_ONLY)
}

pub fn check_support(queue: &Queue) -> ClResult {
    ensure(queue.device.number(CL_DEVICE_SVM_CAPABILITIES) != 0, CL_INVALID_OPERATION)
}

/// The allocation that holds all of a range.
fn holder(args: &EnqueueArgs, address: usize, size: usize) -> ClResult<Arc<Allocation>> {
    let allocation = args.context().shadow.find(address).ok_or(CL_INVALID_VALUE)?;
    range_within(address, size, allocation.range.end).map(|_| allocation)
}

pub fn map(args: EnqueueArgs, is_blocking: bool, flags: u64, address: usize, size: usize) -> Enqueued {
    check_support(&args.queue)?;
    let (allocation, context) = (holder(&args, address, size)?, args.context().clone());
    let region = allocation.shadow(address)?.bytes(size)?;
    // A merged context knows where nothing has been written, so mapping that to fill it need fetch nothing.
    let is_blank = |planner: &Planner| !args.is_gated() && planner.svm.is_undefined(&region.addresses());
    let discards = flags & !CL_MAP_READ == CL_MAP_WRITE && context.planner.as_ref().is_some_and(is_blank);
    let flags = if discards { CL_MAP_WRITE_INVALIDATE_REGION } else { flags };
    let (submission, mapping) = map::begin(flags, place(address), region, Some(&allocation), None)?;
    if allocation.kind().is_twinned() {
        return args.submit(CL_COMMAND_SVM_MAP, submission.blocking(is_blocking));
    }
    args.reaches(allocation.clone(), address..address + size, false);
    let (event, made_by) = args.submit_watched(CL_COMMAND_SVM_MAP, submission.blocking(is_blocking))?;
    context.shadow.with_mappings(&allocation, |list| list.add(Mapping { made_by, ..mapping }));
    Ok(event)
}

pub fn unmap(args: EnqueueArgs, address: usize) -> Enqueued {
    check_support(&args.queue)?;
    let (allocation, context) = (holder(&args, address, 0)?, args.context().clone());
    let Some(mapping) = context.shadow.with_mappings(&allocation, |list| list.take(address)) else {
        // No mapping is recorded for memory that has a twin, and drivers let a program unmap what it has not mapped.
        return args.submit(CL_COMMAND_SVM_UNMAP, nothing());
    };
    args.reaches(allocation.clone(), mapping.region.addresses(), false);
    let submitted = args.submit_watched(CL_COMMAND_SVM_UNMAP, map::end(&mapping));
    let put_back = |_: &i32| context.shadow.with_mappings(&allocation, |list| list.add(mapping.clone()));
    let (event, unmap) = submitted.inspect_err(put_back)?;
    unmap.map(|unmap| mapping.ended_by.get_or_init(|| unmap));
    Ok(event)
}

pub fn copy(
    args: EnqueueArgs,
    command_type: u32,
    is_blocking: bool,
    to: Option<HostPtr>,
    from: Option<HostPtr>,
    size: usize,
) -> Enqueued {
    let (to, from) = operands(to, from, size)?;
    if size == 0 {
        return args.submit(command_type, nothing().blocking(is_blocking));
    }
    let (to, from) = (to.bytes(size)?, from.bytes(size)?);
    if args.is_gated() {
        let (to, from) =
            (Operand::new(args.context(), to.clone())?, Operand::new(args.context(), from.clone())?);
        // Which side has the valid copy depends on the order in which the program sets its user events.
        if !(to.mappings.is_empty() && from.mappings.is_empty()) {
            let queue = args.queue.clone();
            return on_host(args, command_type, is_blocking, move || copy_now(&queue, to, from));
        }
    }
    let (target, source) =
        (on_device(args.context(), &to, true, || false)?, on_device(args.context(), &from, true, || false)?);
    let is_local = [&target, &source].into_iter().flatten().all(|allocation| allocation.kind().is_twinned());
    if is_local && args.is_due() {
        to.copy_from(&from);
        return if args.wants_event {
            args.submit(command_type, nothing().blocking(is_blocking))
        } else {
            Ok(None)
        };
    }
    let reaches = |allocation, range, is_written| args.reaches(allocation, range, is_written);
    match copy_job((&to, target), (&from, source), reaches) {
        Some(submission) => args.submit(command_type, submission.blocking(is_blocking)),
        None => on_host(args, command_type, is_blocking, move || {
            to.copy_from(&from);
            Ok(())
        }),
    }
}

/// Checks a copy for a command buffer.
pub fn record_copy(
    queue: &Arc<Queue>,
    to: Option<HostPtr>,
    from: Option<HostPtr>,
    size: usize,
) -> ClResult<Step> {
    check_support(queue)?;
    let (to, from) = operands(to, from, size)?;
    if size == 0 {
        return EnqueueArgs::record(queue, |args| args.submit(CL_COMMAND_SVM_MEMCPY, nothing()))
            .map(Step::Device);
    }
    let (target, source) = (to.bytes(size)?, from.bytes(size)?);
    let on_device = |(written, read): (Arc<Allocation>, Arc<Allocation>)| {
        let copy = EnqueueArgs::record(queue, |args| {
            args.reaches(written.clone(), target.addresses(), true);
            args.reaches(read.clone(), source.addresses(), false);
            args.submit(CL_COMMAND_SVM_MEMCPY, copying(place_of(&source), place_of(&target), target.extent()))
        });
        copy.map(|copy| ([written, read], copy))
    };
    let both = allocation_of(&queue.context, &target)?.zip(allocation_of(&queue.context, &source)?);
    Ok(Step::SvmCopy { unmapped: both.map(on_device).transpose()?, to, from, size })
}

fn operands(to: Option<HostPtr>, from: Option<HostPtr>, size: usize) -> ClResult<(HostPtr, HostPtr)> {
    let (to, from) = to.zip(from).ok_or(CL_INVALID_VALUE)?;
    ensure(to.address().abs_diff(from.address()) >= size, CL_MEM_COPY_OVERLAP).map(|()| (to, from))
}

/// One side of a copy, and its allocation if the device's copy of that is to be used.
type Side<'a> = (&'a HostRegion, Option<Arc<Allocation>>);

/// `None` if both sides are on the host.
fn copy_job(
    to: Side,
    from: Side,
    mut reaches: impl FnMut(Arc<Allocation>, Range<usize>, bool),
) -> Option<Submission> {
    let mut place = |(region, allocation): &Side, is_written| {
        reaches(allocation.clone()?, region.addresses(), is_written);
        Some(place_of(region))
    };
    match (place(&to, true), place(&from, false)) {
        (Some(target), Some(source)) => Some(copying(source, target, to.0.extent())),
        (Some(target), None) => Some(Submission::new(Operation::Write(target, from.0.clone(), None))),
        (None, Some(source)) => Some(Submission::new(Operation::Read(source, to.0.clone(), None))),
        (None, None) => None,
    }
}

/// One side of a copy that waits for a user event, with the mappings for writing that may be in force when it runs.
struct Operand {
    region: HostRegion,
    allocation: Option<Arc<Allocation>>,
    mappings: Vec<Mapping>,
}

impl Operand {
    fn new(context: &Context, region: HostRegion) -> ClResult<Self> {
        let (allocation, range) = (allocation_of(context, &region)?, region.addresses());
        let written = |allocation: &Arc<Allocation>| {
            context.shadow.with_mappings(allocation, |list| {
                list.over(&range).filter(|it| it.is_written).cloned().collect()
            })
        };
        Ok(Self { mappings: allocation.as_ref().map(written).unwrap_or_default(), allocation, region })
    }

    fn side(&self) -> Side<'_> {
        let in_force = self.mappings.iter().filter(|mapping| mapping.is_in_force());
        let is_on_host = cover(in_force, &self.region.addresses());
        (&self.region, self.allocation.clone().filter(|_| !is_on_host))
    }
}

fn copy_now(queue: &Queue, to: Operand, from: Operand) -> ClResult {
    let mut reach = Reach::default();
    match copy_job(to.side(), from.side(), |allocation, range, is_written| {
        reach.add(allocation, range, is_written)
    }) {
        Some(submission) => run_internally(&queue.context, &queue.site, Submission { reach, ..submission })?,
        None => to.region.copy_from(&from.region),
    }
    Ok(())
}

/// Enqueues a command that the client runs itself, on the callback thread, once everything before it has completed.
fn on_host(
    mut args: EnqueueArgs,
    command_type: u32,
    is_blocking: bool,
    work: impl FnOnce() -> ClResult + Send + 'static,
) -> Enqueued {
    let (queue, wants_event) = (args.queue.clone(), std::mem::replace(&mut args.wants_event, true));
    let ready = args.submit(command_type, nothing())?.ok_or(CL_OUT_OF_RESOURCES)?;
    let done = event::create_user(queue.context.clone())?;
    let signal = done.clone();
    event::set_callback(ready, CL_COMPLETE, move |_, status| {
        let status = if status == CL_COMPLETE { work().err().unwrap_or(status) } else { status };
        // This fails only in a lost session, which has failed the command already.
        let _ = event::set_user_status(&signal, status);
    })?;
    EnqueueArgs::new(queue, Ok(vec![done]), wants_event)?
        .submit(command_type, nothing().blocking(is_blocking))
}

pub fn fill(
    args: EnqueueArgs,
    command_type: u32,
    address: usize,
    pattern: ClResult<Bytes>,
    size: usize,
) -> Enqueued {
    args.reaches(holder(&args, address, size)?, address..address + size, true);
    let pattern = pattern?;
    ensure(address.is_multiple_of(pattern.len()) && size.is_multiple_of(pattern.len()), CL_INVALID_VALUE)?;
    let fill = Fill { to: Some(place(address)), region: Some([size, 1, 1].into()), pattern };
    args.submit(command_type, if size == 0 { nothing() } else { Submission::of(Work::Fill(fill)) })
}

/// Migration is only a hint, and the driver would move a whole slab with its other allocations. So the command only
/// keeps its place in the queue's order, and in a merged context brings the bytes to its server.
pub fn migrate(args: EnqueueArgs, ranges: ClResult<Vec<(usize, usize)>>, flags: u64) -> Enqueued {
    check_support(&args.queue)?;
    for (address, size) in ranges? {
        let allocation = holder(&args, address, size)?;
        if flags == 0 && args.context().is_merged() {
            let range = if size == 0 { allocation.range.clone() } else { address..address + size };
            args.reaches(allocation, range, false);
        }
    }
    ensure(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    args.submit(CL_COMMAND_SVM_MIGRATE_MEM, Submission { purpose: Purpose::Prefetch, ..nothing() })
}

/// Frees the allocations once the queue reaches this command. If there is a `callback`, it runs instead and must free
/// them.
pub fn free_later(
    args: EnqueueArgs,
    addresses: ClResult<Vec<usize>>,
    callback: Option<Callback>,
) -> Enqueued {
    check_support(&args.queue)?;
    let (addresses, context) = (addresses?, args.context().clone());
    if let Some(callback) = callback {
        return on_host(args, CL_COMMAND_SVM_FREE, false, move || {
            callback();
            Ok(())
        });
    }
    let free = move || addresses.into_iter().for_each(|address| drop(context.shadow.remove(address, false)));
    args.submit(CL_COMMAND_SVM_FREE, Submission { on_success: Some(Box::new(free)), ..nothing() })
}
