//! `cl_intel_unified_shared_memory`. Its copies and fills are those of SVM.

use std::sync::Arc;

use opencl_sys::*;
use telecl_proto::queries::UNIFIED_MEMORY;
use telecl_proto::v1::SlabKind;
use telecl_proto::{ClResult, ensure};

use super::enqueue::nothing;
use super::memory::MIGRATION_FLAGS;
use super::properties::pairs;
use super::{EnqueueArgs, Enqueued, Info, info, svm};
use crate::objects::{Context, Device, Object};
use crate::shadow::Class;

const PLACEMENTS: u64 =
    CL_MEM_ALLOC_INITIAL_PLACEMENT_DEVICE_INTEL | CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL;

/// The range of values that the extension reserves for advice.
const ADVICE: std::ops::RangeInclusive<u32> = 0x4208..=0x420F;

pub(super) fn supports(device: &Device, kind: SlabKind) -> bool {
    let has = |name| device.number(name) != 0;
    match kind {
        SlabKind::Host => has(CL_DEVICE_HOST_MEM_CAPABILITIES_INTEL),
        SlabKind::Device => has(CL_DEVICE_DEVICE_MEM_CAPABILITIES_INTEL),
        _ => {
            has(CL_DEVICE_SINGLE_DEVICE_SHARED_MEM_CAPABILITIES_INTEL)
                || has(CL_DEVICE_CROSS_DEVICE_SHARED_MEM_CAPABILITIES_INTEL)
        }
    }
}

pub fn check_support(args: &EnqueueArgs) -> ClResult {
    ensure(args.queue.device.has_extension(UNIFIED_MEMORY), CL_INVALID_OPERATION)
}

fn flags_in(properties: &[u64], kind: SlabKind) -> ClResult<u64> {
    let allowed = CL_MEM_ALLOC_WRITE_COMBINED_INTEL | if kind == SlabKind::Shared { PLACEMENTS } else { 0 };
    pairs(properties, CL_INVALID_PROPERTY).try_fold(0, |_, pair| {
        let (key, flags) = pair?;
        let is_valid =
            key == CL_MEM_ALLOC_FLAGS_INTEL && flags & !allowed == 0 && flags & PLACEMENTS != PLACEMENTS;
        ensure(is_valid, CL_INVALID_PROPERTY).map(|()| flags)
    })
}

pub fn allocate(
    context: &Context,
    kind: SlabKind,
    device: Option<Arc<Device>>,
    properties: &[u64],
    size: usize,
    alignment: u32,
) -> ClResult<usize> {
    device.iter().try_for_each(|device| context.check_device(device))?;
    let concerned = device.as_ref().map_or(&context.devices[..], std::slice::from_ref);
    let able = concerned.iter().filter(|device| supports(device, kind));
    let most =
        able.map(|device| device.number(CL_DEVICE_MAX_MEM_ALLOC_SIZE)).min().ok_or(CL_INVALID_OPERATION)?;
    svm::check_alignment(alignment)?;
    let class =
        Class { kind, device: device.and_then(|device| device.id()), flags: flags_in(properties, kind)? };
    super::size::check(context, size, most)?;
    context.allocate(class, size, alignment as usize, false)
}

pub fn free(context: &Context, address: usize, is_blocking: bool) -> ClResult {
    if address == 0 {
        return Ok(());
    }
    // Commands that have yet to run may still need what the host writes to it, or has written.
    if let Some(allocation) =
        context.shadow.find(address).filter(|found| is_blocking && found.range.start == address)
    {
        context.shadow.await_uses(&allocation)?;
    }
    context.shadow.remove(address, true).map(drop).ok_or(CL_INVALID_VALUE)
}

pub fn info(context: &Context, address: usize, name: u32) -> Info {
    let found = context.shadow.find(address).filter(|allocation| allocation.kind().is_unified());
    let (class, range) = found.map(|found| (found.class(), found.range.clone())).unwrap_or_default();
    match name {
        CL_MEM_ALLOC_TYPE_INTEL => info::value(match class.kind {
            SlabKind::Host => CL_MEM_TYPE_HOST_INTEL,
            SlabKind::Device => CL_MEM_TYPE_DEVICE_INTEL,
            SlabKind::Shared => CL_MEM_TYPE_SHARED_INTEL,
            SlabKind::Coarse | SlabKind::Fine => CL_MEM_TYPE_UNKNOWN_INTEL,
        }),
        CL_MEM_ALLOC_BASE_PTR_INTEL => info::value(range.start),
        CL_MEM_ALLOC_SIZE_INTEL => info::value(range.len()),
        CL_MEM_ALLOC_DEVICE_INTEL => {
            info::handle_or_null(context.devices.iter().find(|device| device.id() == class.device))
        }
        _ if u64::from(name) == CL_MEM_ALLOC_FLAGS_INTEL => info::value(class.flags),
        _ => Err(CL_INVALID_VALUE),
    }
}

/// Migration is only a hint, and the driver would move a whole slab with its other allocations. So the command only
/// keeps its place in the queue's order.
pub fn migrate(args: EnqueueArgs, flags: u64) -> Enqueued {
    check_support(&args)?;
    ensure(flags & !MIGRATION_FLAGS == 0, CL_INVALID_VALUE)?;
    args.submit(CL_COMMAND_MIGRATEMEM_INTEL, nothing())
}

/// Advice is only a hint too, so the command only keeps its place in the queue's order.
pub fn advise(args: EnqueueArgs, advice: u32) -> Enqueued {
    check_support(&args)?;
    ensure(advice == 0 || ADVICE.contains(&advice), CL_INVALID_VALUE)?;
    args.submit(CL_COMMAND_MEMADVISE_INTEL, nothing())
}
