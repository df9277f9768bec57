//! Coarse-grained shared virtual memory. The device's copy is the true one, except where the program
//! has it mapped.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use opencl_sys::*;
use telecl_proto::extent::range_within;
use telecl_proto::limits::INLINE_BYTES;
use telecl_proto::v1::enqueue::Work;
use telecl_proto::v1::{Fill, Place, place};
use telecl_proto::{ClResult, ensure};

use super::enqueue::{copying, nothing};
use super::memory::MIGRATION_FLAGS;
use super::{Enqueued, On, event, flags, map};
use crate::host::{HostPtr, HostRegion};
use crate::objects::{Context, Job, Object, Traffic};
use crate::session::callbacks::Callback;
use crate::shadow::Allocation;

/// Beyond this, drivers refuse an alignment.
const LARGEST_ALIGNMENT: u32 = 64 << 10;

pub fn allocate(context: &Context, flags: u64, size: usize, alignment: u32) -> ClResult<usize> {
    ensure(
        context.devices.iter().all(|device| device.number(CL_DEVICE_SVM_CAPABILITIES) != 0),
        CL_INVALID_OPERATION,
    )?;
    ensure(flags & !flags::KERNEL_ACCESS == 0 && flags.count_ones() <= 1, CL_INVALID_VALUE)?;
    ensure(size > 0 && size as u64 <= context.most(CL_DEVICE_MAX_MEM_ALLOC_SIZE), CL_INVALID_BUFFER_SIZE)?;
    ensure(alignment.count_ones() <= 1 && alignment <= LARGEST_ALIGNMENT, CL_INVALID_VALUE)?;
    if size > INLINE_BYTES {
        context.session.open_lanes();
    }
    context.shadow.allocate(&context.session, context.handle().id, size, alignment as usize)
}

fn check_support(on: &On) -> ClResult {
    ensure(on.queue.device.number(CL_DEVICE_SVM_CAPABILITIES) != 0, CL_INVALID_OPERATION)
}

/// The allocation that holds all of a range, or `None` if the range starts outside every one.
fn holder(on: &On, address: usize, size: usize) -> ClResult<Option<Arc<Allocation>>> {
    check_support(on)?;
    ensure(address != 0, CL_INVALID_VALUE)?;
    let allocation = on.context().shadow.find(address);
    allocation.as_ref().map_or(Ok(0..0), |allocation| range_within(address, size, allocation.range.end))?;
    Ok(allocation)
}

fn place(address: usize) -> Place {
    Place { memory: Some(place::Memory::Svm(address as u64)), ..Place::default() }
}

/// The device's own copy of a box of host memory, if that is shared memory which is not mapped.
fn on_device(context: &Context, host: &HostRegion) -> ClResult<Option<Place>> {
    let (range, layout) = (host.addresses(), host.layout());
    let Some(allocation) = context.shadow.find(range.start) else { return Ok(None) };
    ensure(range.end <= allocation.range.end, CL_INVALID_VALUE)?;
    let (row_pitch, slice_pitch) = (layout.row_pitch() as u64, layout.slice_pitch() as u64);
    Ok((!allocation.is_mapped(range.clone())).then(|| Place { row_pitch, slice_pitch, ..place(range.start) }))
}

/// A read into host memory, or a write from it. It is a copy on the device if that has the memory.
pub(super) fn transfer(context: &Context, is_read: bool, at: Place, host: HostRegion) -> ClResult<Job> {
    Ok(match on_device(context, &host)? {
        Some(shared) if is_read => copying(at, shared, host.extent()),
        Some(shared) => copying(shared, at, host.extent()),
        None if is_read => Job::new(Traffic::Read(at, host)),
        None => Job::new(Traffic::Write(at, host)),
    })
}

pub fn map(on: On, is_blocking: bool, flags: u64, address: usize, size: usize) -> Enqueued {
    let allocation = holder(&on, address, size)?.ok_or(CL_INVALID_VALUE)?;
    let (job, mapping) = map::begin(flags, place(address), allocation.shadow(address)?.bytes(size)?)?;
    let event = on.submit(CL_COMMAND_SVM_MAP, job.blocking(is_blocking))?;
    allocation.mappings.lock().push(mapping);
    Ok(event)
}

pub fn unmap(on: On, address: usize) -> Enqueued {
    let allocation = holder(&on, address, 0)?.ok_or(CL_INVALID_VALUE)?;
    if !allocation.mappings.lock().iter().any(|mapping| mapping.region.addresses().start == address) {
        // Drivers let a program unmap what it has not mapped.
        return on.submit(CL_COMMAND_SVM_UNMAP, nothing());
    }
    map::end(&allocation.mappings, address, |job| {
        on.submit(CL_COMMAND_SVM_UNMAP, job.keeping(allocation.clone()))
    })
}

pub fn copy(on: On, is_blocking: bool, to: Option<HostPtr>, from: Option<HostPtr>, size: usize) -> Enqueued {
    check_support(&on)?;
    let (to, from) = to.zip(from).ok_or(CL_INVALID_VALUE)?;
    ensure(to.address().abs_diff(from.address()) >= size, CL_MEM_COPY_OVERLAP)?;
    if size == 0 {
        return on.submit(CL_COMMAND_SVM_MEMCPY, nothing().blocking(is_blocking));
    }
    let (to, from, context) = (to.bytes(size)?, from.bytes(size)?, on.context());
    let job = match (on_device(context, &to)?, on_device(context, &from)?) {
        (Some(target), _) => transfer(context, false, target, from)?,
        (None, Some(source)) => Job::new(Traffic::Read(source, to)),
        (None, None) => {
            return on_host(on, CL_COMMAND_SVM_MEMCPY, is_blocking, Box::new(move || to.copy_from(&from)));
        }
    };
    on.submit(CL_COMMAND_SVM_MEMCPY, job.blocking(is_blocking))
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
        let _ = signal.completion.set_by_user(status);
    })?;
    On::new(queue, Ok(vec![done]), wants_event)?.submit(command_type, nothing().blocking(is_blocking))
}

pub fn fill(on: On, address: usize, pattern: ClResult<Bytes>, size: usize) -> Enqueued {
    holder(&on, address, size)?.ok_or(CL_INVALID_VALUE)?;
    let pattern = pattern?;
    ensure(address.is_multiple_of(pattern.len()) && size.is_multiple_of(pattern.len()), CL_INVALID_VALUE)?;
    let fill = Fill { to: Some(place(address)), region: Some([size, 1, 1].into()), pattern };
    on.submit(CL_COMMAND_SVM_MEMFILL, if size == 0 { nothing() } else { Job::of(Work::Fill(fill)) })
}

/// Migration is a hint about slabs that hold other allocations too, so only its order is kept.
pub fn migrate(on: On, ranges: ClResult<Vec<(usize, usize)>>, flags: u64) -> Enqueued {
    check_support(&on)?;
    ranges?
        .into_iter()
        .try_for_each(|(address, size)| holder(&on, address, size)?.map(drop).ok_or(CL_INVALID_VALUE))?;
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
    let freeing = Arc::new(Freeing { context, addresses: OnceLock::new() });
    let event = on.submit(CL_COMMAND_SVM_FREE, nothing().keeping(freeing.clone()))?;
    freeing.addresses.get_or_init(|| addresses);
    Ok(event)
}

/// Frees allocations when the command that keeps it ends. It is given them only if that is accepted.
struct Freeing {
    context: Arc<Context>,
    addresses: OnceLock<Vec<usize>>,
}

impl Drop for Freeing {
    fn drop(&mut self) {
        self.addresses
            .take()
            .into_iter()
            .flatten()
            .for_each(|address| drop(self.context.shadow.remove(address)));
    }
}
